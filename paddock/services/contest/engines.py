"""The engines of a round: its baseline, a seat's candidate, and the referee that says what is right."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from paddock.adapters.engines.engine import Engine, EngineFailure, log_tail, with_exception
from paddock.adapters.engines.launcher import EngineSpec, FailedStart, NoPlace
from paddock.adapters.vllm.control import RequestFailed
from paddock.adapters.vllm.server import (
    COMPILER,
    DRAFT,
    as_planned,
    compiles,
    gpu_share_of,
    reporting_cached_tokens,
    with_a_secret_seed,
)
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.engine import Placement
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import sha256
from paddock.domain.patch.source import PatchedFiles
from paddock.services.contest.memory import campaign_plan, concurrency_of
from paddock.services.contest.trust import use_sandbox
from paddock.services.devices import devices_of_round, share_of_round
from paddock.services.platform import Platform

log = logging.getLogger("paddock")


class BaselineFailure(PlatformFault):
    """The baseline crashed, hung or drifted, so nothing that was measured against it can be relied on.

    `cause` is public. `detail` may quote the engine, and is for the operator, as is its whole `log`.
    """

    def __init__(self, cause: str, detail: str = "", log: str = "") -> None:
        super().__init__(f"The baseline {cause}: {detail}".strip() if detail else f"The baseline {cause}.")
        self.cause, self.log = cause, log

    def kept(self, platform: Platform) -> str:
        """The message, which says where the log has now been stored."""
        if not self.log:
            return str(self)
        return f"{self}\nIts log is {platform.objects.locate(platform.objects.put(self.log.encode()))}"


def baseline_owner(round_id: str) -> str:
    return f"{round_id}/baseline"


def candidate_owner(round_id: str, patch_id: str) -> str:
    return f"{round_id}/{patch_id}"


def cannot_run(platform: Platform, manifest: Manifest) -> str | None:
    """Why this home cannot run the campaign's engines."""
    baseline, layout, gpus = manifest.baseline, platform.layout, manifest.engine.gpus
    if baseline.profile != platform.engine_profile:
        return (
            f"{manifest.name} is for the profile {baseline.profile}, and this home's engines are "
            f"{platform.engine_profile}. Change baseline.profile, or profile in {platform.home.settings_file}."
        )
    if bool(baseline.image) == platform.site.local:
        if baseline.image:
            return "baseline.image is for a cluster. On one machine, leave it out: the engine is vLLM's official wheel."
        return "A cluster needs baseline.image: vLLM's official image, with its digest."
    if manifest.engine.remote_code and (problem := platform.sandbox_problem):
        return f"engine.remote_code needs a sandbox, and {problem}. See `paddock doctor`."
    if layout.for_round(gpus, ()) is None:
        return f"engine.gpus is {gpus}, and rounds have {len(layout.contest)} here. Lower it, or cuda.arena_gpus."
    return None


def start_baseline(platform: Platform, campaign: Campaign, round_id: str, beside: Placement | None = None) -> Engine:
    if not platform.engines.running(baseline_owner(round_id), 0):
        # A candidate that hogs the CPU could make it miss its time to start, and void the round.
        platform.engines.stop_those_ahead()
    with baseline_faults():
        return start_engine(platform, campaign, baseline_owner(round_id), campaign.baseline_image, None, beside)


def start_referee(platform: Platform, campaign: Campaign, round_id: str) -> Engine:
    """Unpatched vLLM. That is the baseline itself, unless a promoted winner is: its author may compete again."""
    with baseline_faults():
        return start_engine(platform, campaign, baseline_owner(round_id), _unpatched(campaign), None, None)


def start_candidate(
    platform: Platform, campaign: Campaign, owner: str, patch: Patch | None, beside: Placement | None = None
) -> Engine:
    """With no patch, it is another launch of the baseline."""
    image = str(patch.image_digest) if patch else campaign.baseline_image
    try:
        return start_engine(platform, campaign, owner, image, patch, beside)
    except FailedStart:
        if platform.site.has_gpus:
            # A GPU can fail between two starts. If the baseline no longer starts either, the patch is not to blame.
            platform.engines.stop(baseline_owner(round_id := owner.partition("/")[0]))
            start_baseline(platform, campaign, round_id, beside)
        raise


@contextmanager
def baseline_at_work(baseline: Engine) -> Iterator[None]:
    with baseline_faults(baseline), baseline.thawed():
        try:
            yield
        except RequestFailed as failure:
            baseline.raise_if_ending()
            raise EngineFailure(str(failure).removesuffix(".")) from None


@contextmanager
def baseline_faults(baseline: Engine | None = None) -> Iterator[None]:
    try:
        yield
    except EngineFailure as failure:
        said = failure.log if isinstance(failure, FailedStart) else baseline.log() if baseline else ""
        raise BaselineFailure("failed", f"{with_exception(str(failure), said)}.\n{log_tail(said)}", said) from None


def _unpatched(campaign: Campaign) -> str:
    return campaign.unpatched_image or campaign.baseline_image


def model_folder(platform: Platform, manifest: Manifest) -> Path:
    """A draft model lies within the model's folder, so that it gets wherever the weights do."""
    weights = platform.hub.weights(manifest.model.repo, manifest.model.revision, code=manifest.engine.remote_code)
    draft = manifest.draft
    return weights.holding(DRAFT, platform.hub.weights(draft.repo, draft.revision)) if draft else weights.folder


def engine_spec(platform: Platform, campaign: Campaign, owner: str, image: str, patch: Patch | None) -> EngineSpec:
    manifest, model, holder = campaign.manifest, campaign.manifest.model, owner.partition("/")[0]
    if problem := cannot_run(platform, manifest):
        raise PlatformFault(problem)
    trusted, devices = image == _unpatched(campaign), devices_of_round(platform, holder, manifest.engine.gpus)
    changes = [] if trusted else changes_of(platform, manifest, patch)
    settings = manifest.engine if trusted else settings_of(platform, manifest, patch)
    share = share_of_round(platform, holder, lambda share: not campaign_plan(platform, manifest, share).problem)
    weights_key = sha256(model.canonical() + (manifest.draft.canonical() if manifest.draft else b""))
    if platform.site.has_gpus:
        settings = as_planned(settings, campaign_plan(platform, manifest, share))
    return EngineSpec(
        owner=owner,
        image_digest=image,
        host=platform.baseline(manifest).host_files,
        model=lambda: model_folder(platform, manifest),
        model_key=weights_key + "-code" * settings.remote_code,
        settings=with_a_secret_seed(reporting_cached_tokens(settings) if manifest.traffic else settings),
        sandboxed=use_sandbox(platform, patch),
        trusted=trusted,
        devices=devices,
        gpu_share=None if gpu_share_of(settings) else share,
        cold=any(path.startswith(COMPILER) for each in changes for path in each.files),
        warm_up=concurrency_of(manifest) if compiles(settings, on_gpus=platform.site.has_gpus) else (),
    )


def settings_of(platform: Platform, manifest: Manifest, patch: Patch | None) -> EngineSettings:
    """The campaign's settings, as its promoted winners and then this entry change them."""
    settings = manifest.engine
    for each in changes_of(platform, manifest, patch):
        settings = each.overrides.applied_to(settings)
    return settings


def changes_of(platform: Platform, manifest: Manifest, patch: Patch | None) -> list[PatchedFiles]:
    stored = (manifest.promoted.files if manifest.promoted else None, patch.patched_files if patch else None)
    return [platform.objects.load(PatchedFiles, key) for key in stored if key]


def start_engine(
    platform: Platform,
    campaign: Campaign,
    owner: str,
    image: str,
    patch: Patch | None = None,
    beside: Placement | None = None,
) -> Engine:
    spec = engine_spec(platform, campaign, owner, image, patch)
    spec = replace(spec, beside=beside if beside and beside.node else None)
    # The referee may run anywhere, and then cannot stand in for the baseline.
    running = platform.engines.running(owner, 0)
    if running and spec.beside not in (None, running.placement):
        platform.engines.stop(owner)
    if not running or running.lease.image_digest != image:
        log.info("Starting the engine %s%s", owner, "" if spec.sandboxed else ", without a sandbox")
    try:
        return platform.engines.start(spec)
    except NoPlace as fault:
        if spec.beside:
            raise BaselineFailure("lost its node or its GPU", str(fault)) from None
        raise
