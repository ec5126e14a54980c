"""A round's engines and this home, as the judge takes them: a baseline, a candidate, a referee, and their host."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.launcher import EngineSpec, NoPlace
from paddock.adapters.engines.server import DRAFT
from paddock.adapters.hardware import this_machine
from paddock.adapters.objects import ObjectStore
from paddock.adapters.servers import server_of
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.engine import Hardware, Placement
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import sha256
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.workload import Pool
from paddock.judge.evidence import Mode
from paddock.judge.measuring.rig import Rig
from paddock.judge.measuring.sides import BaselineFailure
from paddock.services.contest.memory import campaign_plan, can_start_together, concurrency_of
from paddock.services.contest.trust import use_sandbox
from paddock.services.devices import devices_of_round, share_of_round
from paddock.services.exclusive_use import alone, uninterrupted
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

# A candidate may need somewhat more memory than the baseline.
ROOM_FOR_A_CANDIDATE = 1.25


def baseline_owner(round_id: str) -> str:
    return f"{round_id}/baseline"


def candidate_owner(round_id: str, patch_id: str) -> str:
    return f"{round_id}/{patch_id}"


def cannot_run(platform: Platform, manifest: Manifest) -> str | None:
    """Why this home cannot run the campaign's engines."""
    baseline = manifest.baseline
    if baseline.profile != platform.engine_profile:
        return (
            f"{manifest.name} is for the profile {baseline.profile}, and this home's engines are "
            f"{platform.engine_profile}. Change baseline.profile, or profile in {platform.home.settings_file}."
        )
    if bool(baseline.image) == platform.site.local:
        if baseline.image:
            return "baseline.image is for a cluster. On one machine, leave it out: the engine is the official wheel."
        return "A cluster needs baseline.image: the engine's official image, with its digest."
    server = server_of(baseline)
    if problem := platform.sandbox_problem:
        is_trusted = platform.trusts_all or manifest.name in platform.home.settings().unsandboxed_campaigns
        needs = "engine.remote_code" * manifest.engine.remote_code or f"{server.title}, which opens ports,"
        if (manifest.engine.remote_code or not server.takes_a_socket) and not is_trusted:
            return (
                f"{needs} needs a sandbox, and {problem}. See `paddock doctor`. Where you trust all code and all who "
                f"can reach this machine, give --trust, or put "
                f'unsandboxed_campaigns = ["{manifest.name}"] in paddock.toml.'
            )
    if baseline.image and any(pattern.startswith(server.tree.kernels) for pattern in manifest.paths.allowed):
        return f"paths.allowed cannot hold {server.tree.kernels[0]} in a cluster, where no kernel is built."
    return too_few_gpus(platform, manifest.engine.gpus)


def too_few_gpus(platform: Platform, gpus: int) -> str | None:
    """Why an engine on this many GPUs could never start here."""
    if (layout := platform.layout).for_round(gpus, ()) is not None:
        return None
    if not platform.site.has_gpus:
        return f"The engine is to have {gpus} GPUs, and this home's profile is cpu."
    return f"engine.gpus is {gpus}, and rounds have {len(layout.contest)} here. Lower it, or cuda.arena_gpus."


@dataclass(frozen=True)
class Launched:
    """An engine that this home starts from an image, under its `owner`'s lease. It is a side for the judge.

    With `cards`, it has those GPUs of the round's to itself.
    """

    platform: Platform
    name: str
    campaign: Campaign
    owner: str
    image: str
    patch: Patch | None = None
    cards: tuple[str, ...] = ()

    def begin(self) -> bool:
        if has_room := bool(self.cards) or can_start_together(self.platform, self.campaign.manifest):
            self.platform.engines.start_ahead(self._spec())
        return has_room

    def start(self, beside: Placement | None = None) -> Engine:
        engines, spec = self.platform.engines, replace(self._spec(), beside=beside if beside and beside.node else None)
        # The referee may run anywhere, and then cannot stand in for the baseline.
        running = engines.running(self.owner, 0)
        if running and spec.beside not in (None, running.placement):
            self.stop()
        if not running or running.lease.image_digest != self.image:
            log.info("Starting the engine %s%s", self.owner, "" if spec.sandboxed else ", without a sandbox")
        try:
            return engines.start(spec)
        except NoPlace as fault:
            if spec.beside:
                raise BaselineFailure("lost its node or its GPU", str(fault)) from None
            raise

    def stop(self) -> None:
        self.platform.engines.stop(self.owner)

    def profiled(self) -> Self:
        manifest = self.campaign.manifest
        engine = server_of(manifest.baseline).profiler.applied_to(manifest.engine)
        return replace(self, campaign=self.campaign.but(manifest=manifest.but(engine=engine)))

    def _spec(self) -> EngineSpec:
        return engine_spec(self.platform, self.campaign, self.owner, self.image, self.patch, self.cards)


@dataclass(frozen=True)
class Machine:
    """This home, as the judge's host. With a `chosen_mode`, it does not look at what fits."""

    platform: Platform
    chosen_mode: Mode | None

    @property
    def objects(self) -> ObjectStore:
        return self.platform.objects

    @property
    def hardware(self) -> Hardware | None:
        return None if self.platform.site.has_gpus else this_machine()

    def mode(self, baseline: Engine) -> Mode:
        """Work that is queued on a GPU outlives a freeze, and a pod cannot be frozen."""
        platform = self.platform
        if self.chosen_mode:
            return self.chosen_mode
        if platform.site.has_gpus or not platform.site.local:
            return "apart"
        needed = ROOM_FOR_A_CANDIDATE * baseline.memory_bytes
        if platform.device.free_memory_bytes <= needed:
            # Or the first candidate could choose the mode for its rivals, by the memory that it takes.
            platform.engines.stop_those_ahead()
        return "slices" if platform.device.free_memory_bytes > needed else "apart"

    def alone(self) -> AbstractContextManager[None]:
        return alone(self.platform, in_turns=True)

    def undisturbed(self) -> AbstractContextManager[None]:
        return uninterrupted(self.platform)


def candidate_of(platform: Platform, campaign: Campaign, round_id: str, patch: Patch | None) -> Launched:
    """With no patch, it is the baseline again."""
    name, image = (patch.id, str(patch.image_digest)) if patch else ("unchanged", campaign.baseline_image)
    return Launched(platform, name, campaign, candidate_owner(round_id, name), image, patch)


def rig_of(platform: Platform, campaign: Campaign, round_id: str, patch: Patch | None, seed: str) -> Rig:
    """The referee is unpatched. That is the baseline, unless a promoted winner is, whose author may compete."""
    manifest = campaign.manifest
    baseline = Launched(platform, "the baseline", campaign, baseline_owner(round_id), campaign.baseline_image)
    return Rig(
        baseline=baseline,
        candidate=candidate_of(platform, campaign, round_id, patch),
        referee=replace(baseline, image=_unpatched(campaign)),
        rules=manifest,
        pool=platform.objects.load(Pool, manifest.workload.sha256),
        model=platform.hub.weights(manifest.model.repo, manifest.model.revision, tensors=False),
        host=Machine(platform, manifest.timing.chosen_mode),
        seed=seed,
        unasked=server_of(manifest.baseline).lacks(on_gpus=platform.site.has_gpus),
    )


def _unpatched(campaign: Campaign) -> str:
    return campaign.unpatched_image or campaign.baseline_image


def model_folder(platform: Platform, manifest: Manifest) -> Path:
    """A draft model lies within the model's folder, so that it gets wherever the weights do."""
    weights = platform.hub.weights(manifest.model.repo, manifest.model.revision, code=manifest.engine.remote_code)
    draft = manifest.draft
    return weights.holding(DRAFT, platform.hub.weights(draft.repo, draft.revision)) if draft else weights.folder


def engine_spec(
    platform: Platform, campaign: Campaign, owner: str, image: str, patch: Patch | None, cards: tuple[str, ...] = ()
) -> EngineSpec:
    manifest, model, holder = campaign.manifest, campaign.manifest.model, owner.partition("/")[0]
    if problem := cannot_run(platform, manifest):
        raise PlatformFault(problem)
    trusted, devices = image == _unpatched(campaign), devices_of_round(platform, holder, manifest.engine.gpus)
    changes = [] if trusted else changes_of(platform, manifest, patch)
    settings = manifest.engine if trusted else settings_of(platform, manifest, patch)
    share = share_of_round(platform, holder, lambda share: not campaign_plan(platform, manifest, share).problem)
    weights_key = sha256(model.canonical() + (manifest.draft.canonical() if manifest.draft else b""))
    server = server_of(manifest.baseline)
    settings = server.sized(settings, campaign_plan(platform, manifest, share), share)
    return EngineSpec(
        owner=owner,
        server=server,
        image_digest=image,
        host=platform.baseline(manifest).host_files,
        model=lambda: model_folder(platform, manifest),
        model_key=weights_key + "-code" * settings.remote_code,
        settings=server.for_the_judge(settings),
        sandboxed=use_sandbox(platform, patch),
        trusted=trusted,
        devices=cards or devices,
        cold=any(path.startswith(server.tree.compiler) for each in changes for path in each.files),
        warm_up=concurrency_of(manifest) if server.compiles(settings, on_gpus=platform.site.has_gpus) else (),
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


def start_engine(platform: Platform, campaign: Campaign, owner: str, image: str, patch: Patch | None = None) -> Engine:
    return Launched(platform, owner, campaign, owner, image, patch).start()
