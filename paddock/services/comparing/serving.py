"""Serves a side, or a campaign's leader, on a port of this machine."""

import shlex
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from paddock.adapters.engines.engine import EngineFailure, log_tail
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.engines.relay import relay
from paddock.adapters.engines.server import MODEL_NAME
from paddock.adapters.ledger import patches
from paddock.adapters.servers import server_of
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.services.comparing.rules import comparison_rules
from paddock.services.comparing.sides import (
    build_side,
    is_url,
    read_settings,
    read_source,
    require_a_side,
    server_named,
)
from paddock.services.contest import engines
from paddock.services.contest.memory import campaign_plan
from paddock.services.platform import Platform
from paddock.services.trials.scratch import guest_home

JOB, HOST = "serve", "127.0.0.1"


class Recipe(Frozen):
    """What reproduces an engine: its image, which holds the engine's package, and the command to run with that."""

    name: str
    image: str
    torch: str
    command: str
    model_name: str = MODEL_NAME
    url: str | None = None


@dataclass(frozen=True)
class Servable:
    """`platform` is the home that has its image. With no `patch`, it is the campaign's baseline."""

    platform: Platform
    name: str
    campaign: Campaign
    patch: Patch | None = None

    @property
    def image(self) -> str:
        return str(self.patch.image_digest) if self.patch else self.campaign.baseline_image

    @property
    def recipe(self) -> Recipe:
        manifest = self.campaign.manifest
        settings = engines.settings_of(self.platform, manifest, self.patch)
        command = command_of(self.platform, manifest.but(engine=settings))
        image = self.platform.registry.reference(self.image)
        return Recipe(name=self.name, image=image, torch=manifest.baseline.torch, command=command)


def command_of(platform: Platform, manifest: Manifest) -> str:
    """Starts the same engine outside Paddock."""
    server, on_gpus, model = server_of(manifest.baseline), manifest.baseline.profile == "cuda", manifest.model
    settings = server.sized(manifest.engine, campaign_plan(platform, manifest), None)
    variables = server.environment(settings, on_gpus=on_gpus) | settings.environment
    words = ["python", "-m", *server.arguments(settings, Path(model.repo), (HOST, 8000), on_gpus=on_gpus)]
    words += [] if model.is_local else ["--revision", model.revision]
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words)])


def leader_of(platform: Platform, campaign: Campaign) -> Servable:
    if campaign.leader_id is None:
        raise Refused(f"Nobody leads {campaign.name}, so there is nothing to serve.")
    with platform.ledger.read() as db:
        return Servable(platform, campaign.leader_id, campaign, patches.get(db, campaign.leader_id))


def servable_side(
    platform: Platform, name: str, flags: str, model: str | None, bundled_rules: Path, *, trust: bool = False
) -> Servable:
    """Its image goes into the home's own registry."""
    require_a_side(name)
    platform.trusts_all = trust
    if is_url(name):
        raise Refused(f"{name} is being served already. Name a release, a checkout or a patch.")
    manifest, pool = comparison_rules(platform, bundled_rules, is_bundled=True, model=model)
    server = server_named(name, server_of(manifest.baseline))
    settings = read_settings(flags, "--flags", server, manifest)
    source = read_source(platform, name, server, manifest, trust=trust)
    return Servable(platform, name, build_side(platform, name, source, settings, manifest.but(name=JOB), pool).campaign)


def serve(what: Servable, port: int, on_ready: Callable[[Recipe], None]) -> None:
    """Serves until it is interrupted. The engine is sandboxed, as in a round."""
    host = what.platform
    if not host.site.local:
        raise Refused("A cluster's engines are not served on this machine. --dry-run prints the image and the command.")
    with _listening(port) as listener, guest_home(host, JOB, what.campaign.manifest.engine.gpus, timed=False) as guest:
        guest.registry, guest.objects = host.registry, host.objects
        try:
            engine = engines.start_engine(guest, what.campaign, f"{JOB}/engine", what.image, what.patch)
            engine.thaw()
            on_ready(what.recipe.but(url=f"http://{HOST}:{listener.getsockname()[1]}"))
            relay(listener, engine)
        except EngineFailure as failure:
            said = failure.log if isinstance(failure, FailedStart) else engine.log()
            raise Refused(f"{what.name} does not serve: {failure}.\n{log_tail(said, 10)}") from None


@contextmanager
def _listening(port: int) -> Iterator[socket.socket]:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise Refused(f"Port {port} cannot be used: {error.strerror}. Give another --port.") from None
    with listener:
        yield listener
