"""The resources of one home, which every service is given."""

from functools import cached_property
from typing import TYPE_CHECKING

from domain.contest.manifest import Manifest
from domain.errors import NotFound
from resources.baseline.builder import BaselineBuild
from resources.device import Device
from resources.home import Home
from resources.hub import Hub
from resources.images.registry import Registry
from resources.ledger.database import Ledger
from resources.objects import ObjectStore

if TYPE_CHECKING:
    from resources.engines.launcher import Launcher
    from resources.weights.store import WeightStore


class Platform:
    def __init__(self, home: Home | None = None, *, create: bool = True) -> None:
        self.home = home or Home.from_environment()
        root = self.home.root
        self.ledger = Ledger(root / "ledger.sqlite")
        if not create and not self.ledger.path.exists():
            raise NotFound(f"There is no Paddock home at {root}. Set PADDOCK_HOME, or start with `paddock demo`.")
        self.objects = ObjectStore(root / "objects")
        self.objects.inbox.mkdir(parents=True, exist_ok=True)
        self.ledger.migrate()
        self.registry = Registry(root / "registry")
        self.hub = Hub(self.home.cache)
        self.device = Device(root)

    @cached_property
    def engines(self) -> "Launcher":
        from resources.engines.launcher import Launcher

        return Launcher(self.home.root / "engines", self.ledger, self.registry)

    @cached_property
    def weights(self) -> "WeightStore":
        from resources.weights.store import WeightStore

        return WeightStore(self.home.cache, self.objects)

    def baseline(self, manifest: Manifest) -> BaselineBuild:
        return BaselineBuild(self.home.cache, manifest.baseline)
