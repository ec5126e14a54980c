import pytest

from paddock.domain.contest.ceilings import breaches, check_ceilings
from paddock.domain.contest.manifest import Ceilings

FAST, SLOW, LATE = range(10, 330, 10), range(60, 1980, 60), range(2500, 2820, 10)
STALL = [*FAST[:-1], 900]


@pytest.mark.parametrize(
    ("baseline", "candidates", "found"),
    [
        (FAST, [SLOW] * 12, ["p99_itl_ms"]),
        (FAST, [LATE] * 2 + [FAST] * 10, ["p99_ttft_ms"]),
        (FAST, [LATE, SLOW] + [FAST] * 10, []),
        (FAST, [STALL] * 5 + [FAST] * 7, []),
        (SLOW, [SLOW] * 12, []),
    ],
    ids=["slow", "late", "one-bad-request-each", "not-significant", "baseline-too"],
)
def test_a_breach_is_significant_and_absent_from_the_baseline(pair, baseline, candidates, found):
    assert breaches([pair(baseline, candidate) for candidate in candidates], Ceilings()) == found


@pytest.mark.parametrize(
    ("launches", "reason"),
    [
        ([SLOW, SLOW], "p99 inter-token latency is 60 ms, and 60 ms on a fresh launch, above 50 ms"),
        ([SLOW], None),
        ([SLOW, FAST], None),
        ([SLOW, LATE], None),
        ([SLOW, FAST, FAST, FAST, SLOW], None),
        ([FAST, SLOW, FAST, SLOW], "p99 inter-token latency is 60 ms, and 60 ms on a fresh launch, above 50 ms"),
    ],
)
def test_only_the_same_breach_on_a_fresh_launch_fails(pair, launches, reason):
    check = check_ceilings([[pair(FAST, times)] * 12 for times in launches], Ceilings())
    assert (check.passed, check.reason) == (reason is None, reason)


def test_a_ceiling_that_the_baseline_breaks_too_is_said_to_be_untested(pair):
    broken, kept = (check_ceilings([[pair(times, times)] * 12], Ceilings()) for times in (SLOW, FAST))
    assert broken.passed and broken.evidence["tested"] is False and "warning" not in kept.evidence
    assert broken.evidence["warning"] == (
        "the baseline's p99 inter-token latency is 60 ms, so the ceiling of 50 ms was not tested"
    )
