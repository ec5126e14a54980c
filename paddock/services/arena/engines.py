"""The arena's engines: unpatched vLLM, one for each set of weights."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.launcher import EngineSpec, FailedStart
from paddock.adapters.ledger import models
from paddock.adapters.load import closed_loop
from paddock.adapters.locking.device import Device
from paddock.adapters.vllm.build.builder import BaselineBuild
from paddock.adapters.vllm.build.profiles import build_of
from paddock.adapters.vllm.build.source import pinned_baseline
from paddock.adapters.vllm.server import as_classifier
from paddock.domain.arena import capacity
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.errors import Busy, PlatformFault, Refused
from paddock.services.arena.progress import record
from paddock.services.devices import devices_of_model
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

REQUEST_TIMEOUT_S, RESTART_SECONDS = 300, 60


class WillNotStart(PlatformFault):
    """Whose fault this is depends on whose weights they are."""

    def __init__(self, checkpoint: Checkpoint, failure: FailedStart) -> None:
        super().__init__(f"The engine of {checkpoint.repo} did not start, twice: {failure}.")
        self.checkpoint, self.log = checkpoint, failure.log


def limits(platform: Platform) -> capacity.Limits:
    """By the settings as they are now, so that a running portal follows a change."""
    return platform.site.arena_limits(platform.layout, platform.home.settings())


def engine_build(platform: Platform) -> BaselineBuild:
    return build_of(platform.home.cache, pinned_baseline().but(profile=platform.engine_profile))


def fetch_checkpoint(platform: Platform, repo: str, revision: str) -> tuple[Checkpoint, int]:
    """With the bytes that had to be transferred."""
    from paddock.adapters.weights.architectures import supported_architectures

    try:
        known, most = supported_architectures(engine_build(platform).source()), limits(platform).max_parameters
    except Refused as refusal:
        # The engine's source is the operator's, not the submitter's.
        raise PlatformFault(str(refusal)) from None
    fetched = platform.weights.fetch(repo, revision, architectures=known, max_parameters=most)
    return fetched.checkpoint, fetched.transferred_bytes


def running_engine(platform: Platform, checkpoint: Checkpoint) -> Engine:
    """For a caller that shares the device or has it alone."""
    if (engine := platform.engines.running(capacity.owner_of(checkpoint), REQUEST_TIMEOUT_S)) is None:
        raise Busy(f"The engine of {checkpoint.repo} is not running. `paddock up` starts it.", RESTART_SECONDS)
    # A measurement that was killed leaves it frozen.
    engine.thaw()
    return engine


def not_running(platform: Platform, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    distinct = {capacity.owner_of(checkpoint): checkpoint for checkpoint in checkpoints}
    return [checkpoint for owner, checkpoint in distinct.items() if not platform.engines.running(owner, 0)]


def gpu_counts(platform: Platform, checkpoints: Sequence[Checkpoint]) -> dict[str, int]:
    """How many GPUs of each model their engines are on."""
    counts, room = Counter[str](), limits(platform)
    for checkpoint in {each.digest: each for each in checkpoints}.values() if platform.layout.arena else ():
        model = running_engine(platform, checkpoint).placement.gpu_model or "unknown"
        counts[model] += platform.layout.gpus_for(room.memory_of([checkpoint]))
    return dict(counts)


def start_engines(platform: Platform, checkpoints: Sequence[Checkpoint]) -> None:
    """For a caller that holds a claim. Engines that run already are kept."""
    if not (missing := not_running(platform, checkpoints)):
        return
    build = engine_build(platform)
    image = platform.site.arena_image(platform.registry, build)
    specs = {checkpoint.digest: _spec(platform, build, image, checkpoint) for checkpoint in missing}
    died = {c.digest: platform.engines.ending(capacity.owner_of(c)) for c in missing}

    def start(checkpoint: Checkpoint, tries: int = 2) -> None:
        try:
            with _room_to_start(platform, spec := specs[checkpoint.digest]):
                platform.engines.start(spec).thaw()
        except FailedStart as failure:
            if tries == 1:
                raise WillNotStart(checkpoint, failure) from None
            start(checkpoint, tries - 1)

    log.info("Starting %s", " and ".join(f"the engine {capacity.owner_of(checkpoint)}" for checkpoint in missing))
    closed_loop(start, missing, platform.site.starts_at_once(len(missing)))
    with platform.ledger.write() as db:
        for model in models.with_status(db, "deployed"):
            if causes := [died[c.digest] or "it was not running" for c in model.facts.served if c.digest in died]:
                record(db, model.id, "restarted", f"Its engine was started again: {causes[0]}.")


@contextmanager
def _room_to_start(platform: Platform, spec: EngineSpec) -> Iterator[None]:
    """vLLM sizes its cache by the memory that a GPU has free, so two must not start on one together."""
    with ExitStack() as held:
        for name in sorted(spec.devices) if platform.layout.arena else ():
            held.enter_context(platform.locks.held(f"{name}.start"))
            held.enter_context(Device(platform.locks, name).shared(wait=True))
        yield


def _spec(platform: Platform, build: BaselineBuild, image: str, checkpoint: Checkpoint) -> EngineSpec:
    room, layout, owner = limits(platform), platform.layout, capacity.owner_of(checkpoint)
    classifies, gib = checkpoint.kind == "classify", room.memory_of([checkpoint])
    devices, usual = devices_of_model(platform, owner, gib), EngineSettings.usual(platform.engine_profile)
    on_own_gpus = layout.arena and platform.site.local
    settings = usual.but(
        gpus=layout.gpus_for(gib) if layout.arena else 1,
        max_model_len=room.context_of(checkpoint),
        kv_cache_gib=max(1, room.kv_cache_gib(checkpoint)),
        memory_gib=max(usual.memory_gib, 2 * gib),
        start_timeout_s=max(usual.start_timeout_s, 900),
        request_timeout_s=REQUEST_TIMEOUT_S,
    )
    return EngineSpec(
        owner=owner,
        image_digest=image,
        host=build.host_files,
        model=lambda: platform.weights.folder(checkpoint),
        model_key=checkpoint.digest,
        settings=as_classifier(settings) if classifies else settings,
        sandboxed=platform.sandbox_problem is None,
        classifies=classifies,
        devices=devices,
        gpu_share=gib / len(devices) / min(layout.arena[name] for name in devices) if on_own_gpus else None,
    )
