"""What a deployment needs: from the rate that one replica holds, to its replicas and the cost of its tokens."""

import math
from collections.abc import Sequence
from typing import Self

from paddock.domain.frozen import Frozen

PEAK_WINDOW_S = 60


class Capacity(Frozen):
    """`rate` is one replica's requests a second. `peak_rate` is that of the log's busiest minute, if it has times.

    `cost` is that of a million tokens of replies, with the replica kept at that rate.
    """

    rate: float
    tokens_per_s: float
    peak_rate: float | None = None
    replicas: int | None = None
    cost: float | None = None

    @classmethod
    def of(cls, rate: float, reply_tokens: float, times_s: Sequence[float], price: float | None) -> Self:
        """`reply_tokens` is a reply's mean length, and `price` that of one replica for an hour."""
        peak, tokens_per_s = peak_rate(times_s), rate * reply_tokens
        return cls(
            rate=rate,
            tokens_per_s=tokens_per_s,
            peak_rate=peak,
            replicas=peak and math.ceil(peak / rate),
            cost=cost_of_a_million(price, tokens_per_s) if price and tokens_per_s else None,
        )

    def __str__(self) -> str:
        said = f"One replica holds {self.rate:.3g} requests a second, or {self.tokens_per_s:,.0f} tokens."
        said += f" The log's peak of {self.peak_rate:.3g} a second needs {self.replicas}." if self.replicas else ""
        return said + (f" A million tokens cost {self.cost:,.2f}." if self.cost else "")


def cost_of_a_million(price: float, tokens_per_s: float) -> float:
    return price * 1e6 / 3600 / tokens_per_s


def peak_rate(times_s: Sequence[float]) -> float | None:
    """Of times in rising order. A log that is shorter than the window has only its mean rate."""
    import numpy as np

    if len(times := np.asarray(times_s)) < 2 or not (span := times[-1] - times[0]):
        return None
    if span < PEAK_WINDOW_S:
        return float((len(times) - 1) / span)
    return float((np.searchsorted(times, times + PEAK_WINDOW_S) - np.arange(len(times))).max() / PEAK_WINDOW_S)
