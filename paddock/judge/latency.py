"""Percentiles of latency, by names such as `p99_ttft_ms`, and whether replies keep within limits on them."""

import re
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from paddock.domain.stream import Reply

MEASURES: dict[str, tuple[str, Callable[[Reply], list[float]]]] = {
    "ttft": ("time to first token", lambda reply: [reply.ttft_ms]),
    "itl": ("inter-token latency", lambda reply: reply.itl_ms),
    "e2e": ("time to the end of a reply", lambda reply: [reply.e2e_ms]),
}
_LIMITED = MEASURES | {"tpot": ("mean gap in a reply", lambda reply: [fmean(reply.itl_ms or [0])])}
_NAME = re.compile(r"p([1-9]\d?(?:\.\d+)?)_(ttft|itl|tpot|e2e)_(ms|ratio)")


class Latency(NamedTuple):
    """A limit on one that `is_ratio` is a multiple of the baseline's."""

    percent: float
    measure: str
    is_ratio: bool

    @property
    def title(self) -> str:
        return f"p{self.percent:g} {_LIMITED[self.measure][0]}"

    def samples(self, reply: Reply) -> list[float]:
        return _LIMITED[self.measure][1](reply)

    def of(self, replies: Sequence[Reply]) -> float | None:
        import numpy as np

        samples = [sample for reply in replies for sample in self.samples(reply)]
        return float(np.percentile(samples, self.percent)) if samples else None


def latency(name: str) -> Latency:
    if not (found := _NAME.fullmatch(name)):
        raise ValueError(f"{name} is unknown. Name a percentile of ttft, itl, tpot or e2e, as in p95_ttft_ms")
    return Latency(float(found[1]), found[2], found[3] == "ratio")


def meet(replies: Sequence[Reply], objectives: Mapping[str, float]) -> bool:
    """Whether these replies, taken together, keep within every objective. One that does so alone is good."""
    return all((latency(name).of(replies) or 0) <= limit for name, limit in objectives.items())
