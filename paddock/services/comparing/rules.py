"""The rules of a comparison: a manifest, from a few options."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from paddock.adapters.model_folders import as_model
from paddock.adapters.servers import USUAL
from paddock.domain.contest.manifest import Manifest
from paddock.domain.memory import GIB
from paddock.domain.traffic.formats import GivenWorkload
from paddock.domain.workload import Pool
from paddock.judge.pool import longest_reply
from paddock.judge.rules import Ceilings
from paddock.services.contest.campaigns import manifest_of, read_values, section_of
from paddock.services.platform import Platform

NAME = "compare"
# Nobody gains from a slow reply here, so only one that hangs is given up on.
REQUEST_TIMEOUT_S = 600
_ROOM_FOR_A_TEMPLATE = 128


def comparison_rules(
    platform: Platform,
    file: Path,
    *,
    is_bundled: bool,
    model: str | None = None,
    workload: GivenWorkload | None = None,
    concurrency: Sequence[int] = (),
    counts_tokens: bool = True,
) -> tuple[Manifest, Pool]:
    """The rules in `file`, as the options change them. The bundled ones are fitted to this machine and the workload."""
    values = read_values(file)
    if model:
        values["model"] = {"repo": as_model(model)}
    if concurrency:
        values["timing"] = section_of(values, "timing", file) | {"concurrency": concurrency}
    if is_bundled:
        values |= _fitted(platform) | ({"workload": {}, "traffic": {}} if workload else {})
    manifest, pool = manifest_of(values | {"deadline": None}, file, workload, NAME, counts_tokens=counts_tokens)
    # A ceiling is a contest's rule.
    unbound = Ceilings(p99_ttft_ratio=None, p99_itl_ratio=None)
    manifest = manifest.but(workload=manifest.workload.but(private=False), ceilings=unbound)
    if is_bundled and workload:
        longest = max(each.prompt_length + longest_reply(each, manifest) for each in pool.requests)
        context = max(manifest.engine.max_model_len, longest + _ROOM_FOR_A_TEMPLATE)
        manifest = manifest.but(engine=manifest.engine.but(max_model_len=context))
    return manifest, pool


def _fitted(platform: Platform) -> dict[str, Any]:
    engine = USUAL.usual(platform.engine_profile)
    memory_gib = max(engine.memory_gib, psutil.virtual_memory().total // GIB * 0.8)
    return {
        "baseline": {"profile": platform.engine_profile},
        "engine": {"request_timeout_s": REQUEST_TIMEOUT_S, "memory_gib": memory_gib},
    }
