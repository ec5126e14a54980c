"""The arena's engines: unpatched vLLM, one for each set of weights."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import psutil

from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.launcher import EngineSpec, FailedStart
from paddock.adapters.ledger import models
from paddock.adapters.load import closed_loop
from paddock.adapters.locking.device import Device
from paddock.adapters.vllm.build.builder import BaselineBuild
from paddock.adapters.vllm.build.profiles import build_of
from paddock.adapters.vllm.build.source import pinned_baseline
from paddock.domain.arena import capacity
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.errors import Busy, PlatformFault, Refused
from paddock.services.arena.progress import record
from paddock.services.devices import devices_of_model
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

REQUEST_TIMEOUT_S, RESTART_SECONDS = 300, 60
# For a round's two engines, and for a judge and a classifier while they work.
RESERVED_GIB = 10
# For those two alone.
RESERVED_GPU_GIB = 6


class WillNotStart(PlatformFault):
    """Whose fault this is depends on whose weights they are."""

    def __init__(self, checkpoint: Checkpoint, failure: FailedStart) -> None:
        super().__init__(f"The engine of {checkpoint.repo} did not start, twice: {failure}.")
        self.checkpoint, self.log = checkpoint, failure.log


def limits(platform: Platform) -> capacity.Limits:
    settings, layout = platform.home.settings(), platform.layout
    if layout.scheduled and layout.arena:
        each = layout.arena_part * settings.kubernetes.gpu_memory_gib
        # The margin keeps rounding from turning the last engine away.
        room = len(layout.arena) * each + 1e-6
        return capacity.Limits(room, settings.max_context_tokens, lambda gib: layout.gpus_for(gib) * each)
    if layout.arena:
        total, reserved = layout.arena_part * sum(layout.arena.values()), RESERVED_GPU_GIB
    else:
        total, reserved = psutil.virtual_memory().total / capacity.GIB, RESERVED_GIB
    return capacity.Limits(settings.arena_memory_gib or max(total - reserved, total / 2), settings.max_context_tokens)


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
    image = _image(platform, build)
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
    closed_loop(start, missing, len(missing) if platform.layout.scheduled else len(os.sched_getaffinity(0)))
    with platform.ledger.write() as db:
        for model in models.with_status(db, "deployed"):
            if causes := [died[c.digest] or "it was not running" for c in model.facts.served if c.digest in died]:
                record(db, model.id, "restarted", f"Its engine was started again: {causes[0]}.")


def _image(platform: Platform, build: BaselineBuild) -> str:
    if not platform.layout.scheduled:
        return platform.registry.push_base(build.layer(), {}, "arena")
    if (official := platform.home.settings().kubernetes.arena_image) is None:
        raise PlatformFault("Set kubernetes.arena_image in paddock.toml to vLLM's official image, with its digest.")
    try:
        return platform.registry.adopt_base(official, "arena")
    except Refused as refusal:
        raise PlatformFault(f"kubernetes.arena_image: {refusal}") from None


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
    on_own_gpus = layout.arena and not layout.scheduled
    settings = usual.but(
        flags=(*usual.flags, *(("--runner", "pooling") if classifies else ())),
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
        settings=settings,
        sandboxed=platform.sandbox_problem is None,
        classifies=classifies,
        devices=devices,
        gpu_share=gib / len(devices) / min(layout.arena[name] for name in devices) if on_own_gpus else None,
    )
