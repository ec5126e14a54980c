import numpy as np
import pytest

from domain.contest.score import median_interval, score


def test_the_score_is_the_median_speedup_and_the_total_sees_one_slow_prompt(pair):
    result = score([pair([100], [time]) for time in (50, 60, 70, 80, 90, 550)])
    assert (result.value, result.low, result.high, result.total_speedup) == pytest.approx((0.25, -4.5, 0.5, -0.5))
    assert not result.covers_launch_variation


@pytest.mark.parametrize(("count", "ranks"), [(6, (1, 6)), (9, (2, 8)), (12, (3, 10)), (100, (40, 61))])
def test_the_interval_is_that_of_the_sign_tests_table(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


def test_five_values_have_no_interval():
    with pytest.raises(ValueError, match="needs 6 values"):
        median_interval(range(5))


@pytest.mark.parametrize("count", [6, 12, 40])
@pytest.mark.parametrize(("distribution", "median"), [("standard_cauchy", 0), ("lognormal", 1)])
def test_the_interval_holds_the_true_median_95_times_in_100(count, distribution, median):
    samples = getattr(np.random.default_rng(1), distribution)(size=(4000, count)).tolist()
    assert 0.95 <= np.mean([low <= median <= high for low, high in map(median_interval, samples)]) <= 0.98
