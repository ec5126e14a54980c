"""The build of a patch that changes kernel sources."""

import time
from collections.abc import Mapping
from typing import Any

from paddock.domain.checks import Check
from paddock.domain.contest.records import Campaign
from paddock.domain.contest.stages import COMPILES
from paddock.domain.text import printable
from paddock.services.contest.promotion import promoted_files
from paddock.services.platform import Platform


def build_kernels(platform: Platform, campaign: Campaign, files: Mapping[str, str | None], *, sandboxed: bool) -> Check:
    """The evidence names objects in the store: the `log`, and the `libraries` that are not the baseline's own."""
    baseline, started = platform.baseline(campaign.manifest), time.monotonic()
    sources = baseline.tree.kernel_edits(files)
    # The baseline's kernels are its release's, so a promoted winner's changes are compiled again too.
    won = baseline.tree.kernel_edits(promoted_files(platform, campaign.manifest))
    built = baseline.rebuild(won | sources, sandboxed=sandboxed, even_if_same=bool(won))
    log = f"{built.log}reused {built.reused} of the baseline's {built.reused + len(built.compiled)} units\n"
    evidence: dict[str, Any] = {
        "compiled": list(built.compiled),
        "reused": built.reused,
        "seconds": round(time.monotonic() - started, 3),
        "log": platform.objects.put(log.encode()),
    }
    reason = built.failure
    if built.files:
        evidence["libraries"] = {path: platform.objects.put(data) for path, data in built.files.items()}
    elif reason is None and len(sources) == len(files):
        profile = campaign.manifest.baseline.profile
        cause = (
            "its kernels compile to the baseline's own library"
            if built.compiled
            else f"the {profile} profile neither compiles nor includes {', '.join(list(sources)[:5])}"
        )
        reason = f"The patch changes nothing in the engine: {cause}."
    return Check(name=COMPILES, passed=reason is None, reason=reason and printable(reason)[:2000], evidence=evidence)
