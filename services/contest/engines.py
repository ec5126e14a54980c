"""The two engines of a seat: the round's baseline, and the candidate."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from domain.contest.records import Campaign, Patch, Seat
from domain.errors import PlatformFault
from resources.engines.engine import Engine, EngineFailure, log_tail
from resources.engines.launcher import EngineSpec, FailedStart
from services.contest.trust import use_sandbox
from services.platform import Platform

log = logging.getLogger("paddock")


def baseline_owner(round_id: str) -> str:
    return f"{round_id}/baseline"


def candidate_owner(round_id: str, patch_id: str) -> str:
    return f"{round_id}/{patch_id}"


def start_baseline(platform: Platform, campaign: Campaign, round_id: str) -> Engine:
    with _baseline_faults(round_id):
        return _start(platform, campaign, baseline_owner(round_id), None)


def start_candidate(platform: Platform, campaign: Campaign, patch: Patch, seat: Seat) -> Engine:
    """The baseline starts first: if it cannot, the fault is the platform's and not the patch's."""
    start_baseline(platform, campaign, seat.round_id)
    return _start(platform, campaign, candidate_owner(seat.round_id, patch.id), patch)


@contextmanager
def baseline_at_work(baseline: Engine) -> Iterator[None]:
    with _baseline_faults(baseline.lease.owner), baseline.thawed():
        yield


@contextmanager
def _baseline_faults(whose: str) -> Iterator[None]:
    try:
        yield
    except EngineFailure as failure:
        tail = log_tail(failure.log) if isinstance(failure, FailedStart) else ""
        raise PlatformFault(f"The unpatched engine of {whose} failed: {failure}.\n{tail}".strip()) from None


def _start(platform: Platform, campaign: Campaign, owner: str, patch: Patch | None) -> Engine:
    manifest, build = campaign.manifest, platform.baseline(campaign.manifest)
    spec = EngineSpec(
        owner=owner,
        image_digest=str(patch.image_digest) if patch else campaign.baseline_image,
        runtime=build.runtime(),
        bytecode=build.bytecode(),
        vllm_cache=build.vllm_cache,
        model=platform.hub.weights(manifest.model.repo, manifest.model.revision).folder,
        settings=manifest.engine,
        sandboxed=use_sandbox(platform, patch),
        trusted=patch is None,
    )
    if not platform.engines.running(owner, 0):
        log.info("Starting the engine %s%s", owner, "" if spec.sandboxed else ", without a sandbox")
    return platform.engines.start(spec)
