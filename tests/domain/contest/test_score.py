import numpy as np
import pytest

from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.score import Turn, drift, median_interval, score, turns_of


def turns(pairs):
    return turns_of([Launch(attempt=1, pairs=pairs, log="", log_tail="")])


def test_the_score_is_the_median_speedup_and_the_total_sees_one_slow_prompt(pair):
    result = score(turns([pair([100], [time]) for time in (50, 60, 70, 80, 90, 550)]))
    assert (result.value, result.low, result.high, result.total_speedup) == pytest.approx((0.25, -4.5, 0.5, -0.5))
    assert not result.covers_launch_variation


def test_each_level_of_concurrency_weighs_the_same_and_a_turn_lasts_until_its_last_reply(pair):
    together = [pair([100], [time]).but(concurrency=3) for time in (60, 60, 300)]
    result = score(turns([pair([100], [100]), *together] * 6))
    assert (result.value, result.total_speedup, result.prompts) == pytest.approx((0.2, -1, 24))


def test_a_bracketed_candidate_is_compared_with_the_mean_of_both_baselines(pair):
    pairs = [pair([100], [55]).but(baseline_after=pair([120], [0]).baseline)] * 6
    assert (score(turns(pairs)).value, drift(pairs)) == pytest.approx((0.5, 0.2))


@pytest.mark.parametrize(("launches", "launch_sd", "covers"), [(1, None, False), (1, 0.03, True), (4, None, True)])
def test_an_interval_that_says_it_covers_launches_does(launches, launch_sd, covers):
    random, held = np.random.default_rng(2), []
    for _ in range(1000):
        speedups = (random.normal(0, 0.03, (launches, 1)) + random.normal(0, 0.04, (launches, 12))).ravel().tolist()
        result = score([Turn(at, at // 12, 1, value, 1, 1) for at, value in enumerate(speedups)], launch_sd)
        held.append(result.low <= 0 <= result.high)
    assert result.covers_launch_variation == covers == (np.mean(held) > 0.93)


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
