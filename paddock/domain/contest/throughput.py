"""What a seat delivered at each level of concurrency. These figures are reported, and decide nothing."""

from collections.abc import Sequence
from statistics import fmean, median

from paddock.domain.contest.manifest import Ceilings
from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.score import sent_together, turns_of
from paddock.domain.frozen import Frozen
from paddock.domain.stream import Reply


class Level(Frozen):
    """In tokens a second. Goodput counts the replies whose first token, and mean gap, kept within the ceilings."""

    concurrency: int
    speedup: float
    throughput: float
    goodput: float
    baseline_throughput: float
    baseline_goodput: float


def levels(launches: Sequence[Launch], ceilings: Ceilings) -> tuple[Level, ...]:
    """From the lowest concurrency to the highest."""
    every = [pairs for launch in launches for _, pairs in sent_together(launch.pairs)]
    found = []
    for concurrency in sorted({len(pairs) for pairs in every}):
        own = [pairs for pairs in every if len(pairs) == concurrency]
        throughput, goodput = _rates([[pair.candidate for pair in pairs] for pairs in own], ceilings)
        baseline = _rates([[pair.baseline for pair in pairs] for pairs in own], ceilings)
        found.append(
            Level(
                concurrency=concurrency,
                speedup=median(turn.speedup for turn in turns_of(launches) if turn.concurrency == concurrency),
                throughput=throughput,
                goodput=goodput,
                baseline_throughput=baseline[0],
                baseline_goodput=baseline[1],
            )
        )
    return tuple(found)


def _rates(turns: Sequence[Sequence[Reply]], ceilings: Ceilings) -> tuple[float, float]:
    seconds = sum(max(reply.e2e_ms for reply in turn) for turn in turns) / 1000
    replies = [reply for turn in turns for reply in turn]
    good = [r for r in replies if r.ttft_ms <= ceilings.p99_ttft_ms and fmean(r.itl_ms or [0]) <= ceilings.p99_itl_ms]
    return sum(len(r.token_ids) for r in replies) / seconds, sum(len(r.token_ids) for r in good) / seconds
