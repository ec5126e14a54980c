"""The arena's engines: unpatched vLLM, one for each set of weights."""

import logging
import os
from collections.abc import Sequence

import psutil

from domain.arena import capacity
from domain.arena.checkpoint import Checkpoint
from domain.contest import manifest
from domain.errors import Busy, PlatformFault, Refused
from resources.baseline.builder import BaselineBuild
from resources.baseline.source import pinned_baseline
from resources.engines.engine import Engine
from resources.engines.launcher import EngineSpec, FailedStart
from resources.engines.sandbox import sandbox_problem
from resources.ledger import models
from resources.load import closed_loop
from services.arena.progress import record
from services.platform import Platform

log = logging.getLogger("paddock")

REQUEST_TIMEOUT_S, RESTART_SECONDS = 300, 60
# For a round's two engines, and for a judge and a classifier while they work.
RESERVED_GIB = 10


class WillNotStart(PlatformFault):
    """Whose fault this is depends on whose weights they are."""

    def __init__(self, checkpoint: Checkpoint, failure: FailedStart) -> None:
        super().__init__(f"The engine of {checkpoint.repo} did not start, twice: {failure}.")
        self.checkpoint, self.log = checkpoint, failure.log


def limits(platform: Platform) -> capacity.Limits:
    settings, total = platform.home.settings(), psutil.virtual_memory().total / capacity.GIB
    return capacity.Limits(
        settings.arena_memory_gib or max(total - RESERVED_GIB, total / 2), settings.max_context_tokens
    )


def engine_build(platform: Platform) -> BaselineBuild:
    return BaselineBuild(platform.home.cache, pinned_baseline())


def fetch_checkpoint(platform: Platform, repo: str, revision: str) -> tuple[Checkpoint, int]:
    """With the bytes that had to be transferred."""
    from resources.weights.architectures import supported_architectures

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
    alive = {engine.lease.owner for engine in platform.engines.every()}
    return [each for owner, each in {capacity.owner_of(c): c for c in checkpoints}.items() if owner not in alive]


def start_engines(platform: Platform, checkpoints: Sequence[Checkpoint]) -> None:
    """For a caller that holds a claim. Engines that run already are kept."""
    if not (missing := not_running(platform, checkpoints)):
        return
    build = engine_build(platform)
    image = platform.registry.push_base(build.layer(), {}, "arena")
    specs = {checkpoint.digest: _spec(platform, build, image, checkpoint) for checkpoint in missing}
    died = {c.digest: platform.engines.ending(capacity.owner_of(c)) for c in missing}

    def start(checkpoint: Checkpoint, tries: int = 2) -> None:
        try:
            platform.engines.start(specs[checkpoint.digest]).thaw()
        except FailedStart as failure:
            if tries == 1:
                raise WillNotStart(checkpoint, failure) from None
            start(checkpoint, tries - 1)

    log.info("Starting %s", " and ".join(f"the engine {capacity.owner_of(checkpoint)}" for checkpoint in missing))
    closed_loop(start, missing, len(os.sched_getaffinity(0)))
    with platform.ledger.write() as db:
        for model in models.with_status(db, "deployed"):
            if causes := [died[c.digest] or "it was not running" for c in model.facts.served if c.digest in died]:
                record(db, model.id, "restarted", f"Its engine was started again: {causes[0]}.")


def _spec(platform: Platform, build: BaselineBuild, image: str, checkpoint: Checkpoint) -> EngineSpec:
    room, classifies = limits(platform), checkpoint.kind == "classify"
    settings = manifest.Engine().model_copy(
        update={
            "flags": (*manifest.Engine().flags, *(("--runner", "pooling") if classifies else ())),
            "max_model_len": room.context_of(checkpoint),
            "kv_cache_gib": max(1, room.kv_cache_gib(checkpoint)),
            "memory_gib": max(8.0, 2 * room.memory_of([checkpoint])),
            "start_timeout_s": 900,
            "request_timeout_s": REQUEST_TIMEOUT_S,
        }
    )
    return EngineSpec(
        owner=capacity.owner_of(checkpoint),
        image_digest=image,
        runtime=build.runtime(),
        bytecode=build.bytecode(),
        vllm_cache=build.vllm_cache,
        model=platform.weights.folder(checkpoint),
        settings=settings,
        sandboxed=sandbox_problem() is None,
        classifies=classifies,
    )
