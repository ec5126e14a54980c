import pytest

from paddock.domain.contest.manifest import Ceilings
from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.throughput import levels


def test_throughput_counts_a_turns_time_once_and_goodput_only_replies_within_the_ceilings(pair):
    together = [pair((100, 200), times).but(concurrency=2) for times in ((60, 100), (40, 400))]
    launch = Launch(attempt=1, pairs=[pair((50, 100), (40, 50)), *together], log="", log_tail="")
    alone, both = levels([launch], Ceilings())
    assert (alone.speedup, alone.throughput, alone.goodput, alone.baseline_throughput) == pytest.approx(
        (0.5, 40, 40, 20)
    )
    assert (both.concurrency, both.throughput, both.goodput, both.baseline_goodput) == pytest.approx((2, 10, 5, 0))
