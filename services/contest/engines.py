"""The engines of a round: its baseline, a seat's candidate, and the referee that says what is right."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from domain.contest.records import Campaign, Patch
from domain.errors import PlatformFault
from resources.engines.control import RequestFailed
from resources.engines.engine import Engine, EngineFailure, log_tail
from resources.engines.launcher import EngineSpec, FailedStart
from services.contest.trust import use_sandbox
from services.platform import Platform

log = logging.getLogger("paddock")


class BaselineFailure(PlatformFault):
    """The baseline crashed, hung or drifted, so nothing that was measured against it can be relied on.

    `cause` is public. `detail` may quote the engine, and is for the operator.
    """

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"The baseline {cause}: {detail}".strip() if detail else f"The baseline {cause}.")
        self.cause = cause


def baseline_owner(round_id: str) -> str:
    return f"{round_id}/baseline"


def candidate_owner(round_id: str, patch_id: str) -> str:
    return f"{round_id}/{patch_id}"


def start_baseline(platform: Platform, campaign: Campaign, round_id: str) -> Engine:
    with _baseline_faults():
        return _start(platform, campaign, baseline_owner(round_id), campaign.baseline_image)


def start_referee(platform: Platform, campaign: Campaign, round_id: str) -> Engine:
    """Unpatched vLLM. That is the baseline itself, unless a promoted winner is: its author may compete again."""
    with _baseline_faults():
        return _start(platform, campaign, baseline_owner(round_id), _unpatched(campaign))


def start_candidate(platform: Platform, campaign: Campaign, owner: str, patch: Patch | None) -> Engine:
    """With no patch, it is another launch of the baseline."""
    return _start(platform, campaign, owner, str(patch.image_digest) if patch else campaign.baseline_image, patch)


@contextmanager
def baseline_at_work(baseline: Engine) -> Iterator[None]:
    with _baseline_faults(), baseline.thawed():
        try:
            yield
        except RequestFailed as failure:
            baseline.raise_if_ended()
            raise EngineFailure(str(failure).removesuffix(".")) from None


@contextmanager
def _baseline_faults() -> Iterator[None]:
    try:
        yield
    except EngineFailure as failure:
        tail = log_tail(failure.log) if isinstance(failure, FailedStart) else ""
        raise BaselineFailure("failed", f"{failure}.\n{tail}") from None


def _unpatched(campaign: Campaign) -> str:
    return campaign.unpatched_image or campaign.baseline_image


def _start(platform: Platform, campaign: Campaign, owner: str, image: str, patch: Patch | None = None) -> Engine:
    manifest, build = campaign.manifest, platform.baseline(campaign.manifest)
    spec = EngineSpec(
        owner=owner,
        image_digest=image,
        runtime=build.runtime(),
        bytecode=build.bytecode(),
        vllm_cache=build.vllm_cache,
        model=platform.hub.weights(manifest.model.repo, manifest.model.revision).folder,
        settings=manifest.engine,
        sandboxed=use_sandbox(platform, patch),
        trusted=image == _unpatched(campaign),
    )
    if not (running := platform.engines.running(owner, 0)) or running.lease.image_digest != image:
        log.info("Starting the engine %s%s", owner, "" if spec.sandboxed else ", without a sandbox")
    return platform.engines.start(spec)
