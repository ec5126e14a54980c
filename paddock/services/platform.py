"""The resources of one home, which every service is given. Its settings choose the kind of each.

Those that only a build or an engine needs are imported at their first use, since most commands only read the ledger.
"""

import copy
import secrets
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from paddock.adapters.home import LEDGER, Home
from paddock.adapters.inbox import BucketInbox, FolderInbox, Inbox
from paddock.adapters.ledger import counters, reservations
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.locks import Device, EngineUsers, FileLocks, Locks, PostgresLocks
from paddock.adapters.objects import BucketStore, ObjectStore
from paddock.adapters.settings import Settings
from paddock.domain.contest.manifest import Manifest
from paddock.domain.errors import NotFound, Refused
from paddock.domain.scheduling.devices import CPU, Layout

if TYPE_CHECKING:
    from paddock.adapters.bucket import Bucket
    from paddock.adapters.building.build import Build
    from paddock.adapters.engines.launcher import Launcher
    from paddock.adapters.gpus import Gpu
    from paddock.adapters.hub import Hub
    from paddock.adapters.images.registry import Registry
    from paddock.adapters.warehouse.store import Warehouse
    from paddock.adapters.weights.store import WeightStore
    from paddock.domain.engine import EngineProfile
    from paddock.domain.patch.source import PatchedFiles
    from paddock.services.sites import Site


class Platform:
    warehouse: "Warehouse | None" = None
    """Set only where it replaces the home's own."""
    trusts_all = False
    """Whether the user lets any engine run without a sandbox, where there is none."""

    def __init__(self, home: Home | None = None, *, create: bool = True) -> None:
        self.home = home or Home.from_environment()
        root, settings = self.home.root, self._settings
        if settings.s3 and not settings.ledger:
            raise Refused(
                f"{self.home.settings_file} has [s3] and no [ledger]. "
                "That is enough for `paddock sql` and `paddock warehouse sync`, and for nothing else."
            )
        self.ledger = Ledger(settings.ledger.url if settings.ledger else root / LEDGER)
        if not create and not self.ledger.exists:
            raise NotFound(f"There is no Paddock home at {root}. Set PADDOCK_HOME, or start with `paddock demo`.")
        self.home.make_private()
        if not isinstance(self, Guest):
            self.home.keep_its_profile()
        self.ledger.migrate()
        self.bucket: Bucket | None = None
        if settings.s3:
            from paddock.adapters import bucket

            self.bucket = bucket.Bucket(settings.s3)
        self.objects = BucketStore(root / "objects", self.bucket) if self.bucket else ObjectStore(root / "objects")
        self.inbox: Inbox = BucketInbox(self.bucket) if self.bucket else FolderInbox(root / "objects")
        self.locks: Locks = PostgresLocks(self.ledger) if self.ledger.is_shared else FileLocks(root / "locks")

    def using(self, **stores: object) -> Self:
        """A copy with these in place of its `ledger`, `objects`, `warehouse`, `registry`, `engines` or `hub`."""
        other = copy.copy(self)
        vars(other).pop("weights", None)
        vars(other).update(stores, site=self.site)
        return other

    def on_its_cpu(self) -> Self:
        """A copy whose engines run on this machine's CPU."""
        from paddock.services.sites import Site

        other = copy.copy(self)
        vars(other).pop("layout", None)
        other.site = Site(self._settings)
        return other

    def check(self, *, for_portal: bool = False) -> None:
        """Names a store or a server that cannot be used, before any work depends on it."""
        if self.bucket:
            self.bucket.check()
        if self._settings.registry and not for_portal:
            self.registry.check()
        self.engines.check()

    @cached_property
    def hub(self) -> "Hub":
        from paddock.adapters.hub import Hub

        return Hub(self.home.cache)

    @cached_property
    def device(self) -> Device:
        return Device(self.locks, CPU)

    @cached_property
    def site(self) -> "Site":
        from paddock.services.sites import site_of

        return site_of(self._settings)

    @property
    def engine_profile(self) -> "EngineProfile":
        return self.site.engine_profile

    @cached_property
    def registry(self) -> "Registry":
        if self._settings.registry is None:
            from paddock.adapters.images.folder_registry import FolderRegistry

            return FolderRegistry(self.home.root / "registry")
        from paddock.adapters.images.remote_registry import RemoteRegistry

        return RemoteRegistry(self._settings.registry, self.home.cache / "blobs")

    @property
    def gpus(self) -> list["Gpu"]:
        return self.site.gpus

    @cached_property
    def layout(self) -> Layout:
        return self.site.layout()

    @cached_property
    def engines(self) -> "Launcher":
        return self.site.launcher(self.ledger, self.registry, self._machine, lambda: self._id)

    @property
    def sandbox_problem(self) -> str | None:
        return self.site.sandbox_problem()

    @cached_property
    def engine_users(self) -> EngineUsers:
        return EngineUsers(self._machine / "locks")

    @cached_property
    def weights(self) -> "WeightStore":
        from paddock.adapters.weights.store import WeightStore

        return WeightStore(self.home.cache, self.objects, images=None if self.site.local else self.registry)

    def baseline(self, manifest: Manifest) -> "Build":
        from paddock.adapters.servers import server_of

        return server_of(manifest.baseline).build(self.home.cache, manifest.baseline, self.edits_of(manifest).files)

    def edits_of(self, manifest: Manifest) -> "PatchedFiles":
        """The files in which a checkout that is the baseline differs from its release."""
        from paddock.domain.patch.source import PatchedFiles

        return self.objects.load(PatchedFiles, key) if (key := manifest.baseline.edits) else PatchedFiles(files={})

    @cached_property
    def _settings(self) -> Settings:
        return self.home.settings()

    @cached_property
    def _id(self) -> str:
        """The same for all who share the ledger, under whichever address they reach it."""
        with self.ledger.write() as db:
            if (number := counters.find(db, "home")) is None:
                counters.save(db, "home", number := secrets.randbits(48))
        return f"{number:012x}"

    @property
    def _machine(self) -> Path:
        """Engines outlive a step. So where a step's own folder may not, they are kept with the machine."""
        return self.home.cache / "homes" / self._id if self.ledger.is_shared else self.home.root


class Guest(Platform):
    """A home that is thrown away, on devices that its host has set aside."""

    def __init__(self, host: Platform, root: Path, devices: tuple[str, ...]) -> None:
        self._settings = host._settings.but(ledger=None, s3=None, registry=None)
        super().__init__(Home(root, host.home.cache, file if (file := host.home.settings_file).exists() else None))
        self.site, arena = host.site, {} if host.layout.parallel else host.layout.arena
        self.layout = replace(host.layout, contest=devices, arena=arena, parallel=False)
        self.trusts_all = host.trusts_all
        if host.layout.shared_gpu:
            with host.ledger.read() as theirs, self.ledger.write() as own:
                reservations.add(own, reservations.every(theirs))
        if not self.site.local:
            self.registry = host.registry
            self.engines = self.site.launcher(self.ledger, self.registry, root, lambda: host._id, devices[0])
