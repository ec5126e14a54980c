"""When a run's figures say more about the load generator, or its settings, than about the server."""

from collections.abc import Iterator, Sequence

import numpy as np

from paddock.domain.bench.report import Figures, Row, Spread
from paddock.domain.frozen import Frozen

# Any scheduler can cause this much.
NOISE_MS = 5.0
BUSY_SHARE, LEAST_BUSY_S = 0.9, 1.0


class Strain(Frozen):
    """How far the generator fell behind, at the 99th percentile, and how much of a core it took."""

    late_send_ms: float
    late_read_ms: float
    cpu_share: float
    kernel_times: bool


def weighted_p99(values: Sequence[float], weights: Sequence[int]) -> float:
    return float(np.percentile(values, 99, weights=weights, method="inverted_cdf")) if values else 0.0


def doubts(figures: Figures, rows: Sequence[Row], strain: Strain, *, is_paced: bool) -> Iterator[str]:
    """The warnings about a run. It `is_paced` if requests were due at set times, and not as clients came free."""
    if signs := list(_signs_of_strain(figures, strain, is_paced)):
        yield (
            f"The load generator was itself a bottleneck: {'; '.join(signs)}. "
            "Give it a core of its own, or share the load among several processes."
        )
    if is_paced and (queued := sum(row.queued_ms > NOISE_MS for row in rows)):
        yield (
            f"{queued} of {len(rows)} requests waited for a free client, and the wait is in their latency. "
            "To send each when it is due, raise --concurrency."
        )
    if estimated := sum(row.itl_estimated for row in rows):
        yield (
            f"In {estimated} of {len(rows)} replies, chunks held several tokens without saying how many, "
            "so their inter-token latency is an estimate."
        )
    if uncounted := sum(not row.error and row.prompt_tokens is None for row in rows):
        yield f"{uncounted} of {len(rows)} replies had no usage, so a chunk that gave no count was taken as one token."


def _signs_of_strain(figures: Figures, strain: Strain, is_paced: bool) -> Iterator[str]:
    if strain.cpu_share > BUSY_SHARE and figures.duration_s > LEAST_BUSY_S:
        yield f"it kept {strain.cpu_share:.0%} of a core busy"
    # At a set rate a late request adds to its latency. In a closed loop it only lightens the load.
    if strain.late_send_ms > _tolerance(figures.ttft_ms if is_paced else figures.e2e_ms, 0.1):
        yield f"1% of requests left {strain.late_send_ms:.0f} ms late or more"
    # The kernel's times hold until the next token comes, which then hides the one before it.
    if strain.late_read_ms > _tolerance(figures.itl_ms, 0.75 if strain.kernel_times else 0.1):
        yield f"1% of reads waited {strain.late_read_ms:.0f} ms or more"


def _tolerance(measured: Spread, share: float) -> float:
    return max(NOISE_MS, share * (measured.p50 or 0))
