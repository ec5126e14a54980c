"""The memory plan of a campaign's engines."""

from functools import reduce

from paddock.adapters.engines.server import flag_number
from paddock.adapters.servers import server_of
from paddock.domain.contest.manifest import Manifest
from paddock.domain.errors import Refused
from paddock.domain.memory import GIB, Footprint, MemoryPlan, plan_memory
from paddock.judge.rules import USUAL_CLIENTS
from paddock.services.platform import Platform


def concurrency_of(manifest: Manifest) -> tuple[int, ...]:
    """The numbers of requests that an engine has at once. Those that arrive by the clock can pile up."""
    return manifest.timing.concurrency if manifest.replay.arrivals == "clients" else USUAL_CLIENTS


def campaign_plan(platform: Platform, manifest: Manifest, gpu_share: float | None = None) -> MemoryPlan:
    """The plan for devices that hold nothing else, or for this share of them. No tensor is downloaded."""
    engine, models = manifest.engine, filter(None, (manifest.model, manifest.draft))
    footprints = (platform.weights.footprint(each.repo, platform.hub.pin(each.repo, each.revision)) for each in models)
    footprint = reduce(Footprint.with_draft, footprints)
    server = server_of(manifest.baseline)
    devices = platform.site.round_devices(
        platform.layout, engine, flag_number(engine, *server.flags.gpu_share) or gpu_share
    )
    return plan_memory(footprint, server.demand_of(engine, max(concurrency_of(manifest))), devices)


def can_start_together(platform: Platform, manifest: Manifest) -> bool:
    """Whether a CPU has the memory for both sides twice over. On a GPU, each sizes its cache by what is free."""
    if platform.site.has_gpus or manifest.timing.chosen_mode == "apart":
        return False
    return platform.device.free_memory_bytes >= 4 * GIB * campaign_plan(platform, manifest).gib


def require_fit(platform: Platform, manifest: Manifest) -> MemoryPlan:
    if (plan := campaign_plan(platform, manifest)).problem:
        more = "Change engine.gpus" if plan.gpus else "Raise engine.memory_gib or .kv_cache_gib"
        raise Refused(
            f"{manifest.model.repo} does not fit: {plan.problem}. "
            f"{more}, lower engine.max_model_len, or name a smaller model."
        )
    return plan
