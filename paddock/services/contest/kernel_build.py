"""The build of a patch that changes kernel sources."""

import time
from collections.abc import Mapping
from typing import Any

from paddock.adapters.vllm.build.rebuild import rebuild
from paddock.domain.checks import Check
from paddock.domain.contest.records import Campaign
from paddock.domain.contest.stages import COMPILES
from paddock.domain.patch.kernels import is_kernel_source
from paddock.domain.text import printable
from paddock.services.contest.promotion import promoted_files
from paddock.services.platform import Platform


def build_kernels(platform: Platform, campaign: Campaign, files: Mapping[str, str | None], *, sandboxed: bool) -> Check:
    """The evidence names objects in the store: the `log`, and the `library` unless it is the baseline's own."""
    baseline = platform.baseline(campaign.manifest)
    objects = baseline.objects()
    sources = {path: text for path, text in files.items() if is_kernel_source(path)}
    # The objects are those of vLLM's release, so a promoted winner's changes are compiled again too.
    won = {path: text for path, text in promoted_files(platform, campaign.manifest).items() if is_kernel_source(path)}
    started = time.monotonic()
    built = rebuild(objects, won | sources, sandboxed=sandboxed)
    log = f"{built.log}reused {built.reused} of the baseline's {len(objects.units)} units\n"
    evidence: dict[str, Any] = {
        "compiled": list(built.compiled),
        "reused": built.reused,
        "seconds": round(time.monotonic() - started, 3),
        "log": platform.objects.put(log.encode()),
    }
    reason = built.failure
    if built.library is not None and (won or built.library != baseline.library().read_bytes()):
        evidence["library"] = platform.objects.put(built.library)
    elif reason is None and len(sources) == len(files):
        cause = (
            "its kernels compile to the baseline's own library"
            if built.compiled
            else f"the cpu profile neither compiles nor includes {', '.join(list(sources)[:5])}"
        )
        reason = f"The patch changes nothing in the engine: {cause}."
    return Check(name=COMPILES, passed=reason is None, reason=reason and printable(reason)[:2000], evidence=evidence)
