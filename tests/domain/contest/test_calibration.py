import numpy as np
import pytest

from paddock.domain.contest.calibration import Aim, Noise, Variant, calibrate, measure_noise
from paddock.domain.contest.leader import Entry, decide_confirmation, decide_round
from paddock.domain.contest.manifest import Scoring
from paddock.domain.contest.score import Turn

RANDOM = np.random.default_rng(3)


def launches(count, prompts, prompt_sd, launch_sd, gain=0):
    speedups = gain + RANDOM.normal(0, launch_sd, (count, 1)) + RANDOM.normal(0, prompt_sd, (count, prompts))
    return [Turn(at, at // prompts, 1, value, 1, 1 - value) for at, value in enumerate(speedups.ravel().tolist())]


def noise(prompt_sd, launch_sd):
    return Noise(prompt_sd=prompt_sd, launch_sd=launch_sd, launch_scores=(), launch_seconds=60, pass_seconds=2)


@pytest.mark.parametrize("launch_sd", [0, 0.03])
def test_variation_between_prompts_is_told_from_that_between_launches(launch_sd):
    found = measure_noise(launches(400, 30, 0.05, launch_sd), 60, 2)
    assert found.prompt_sd == pytest.approx(0.05, rel=0.06)
    assert found.launch_sd == pytest.approx(launch_sd, abs=0.006)


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 0.01), (0.05, 0.9, 1)])
def test_the_proposed_rules_keep_both_error_rates_against_a_leader(manifest, gain, least, most):
    plan = calibrate(noise(0.04, 0.02), [], Aim(), manifest).proposal
    rules, leads = Scoring(margin=plan.margin, launch_sd=0.02), 0
    for _ in range(1000):
        shape = (plan.launches, plan.prompts_per_round // plan.launches, 0.04, 0.02)
        seats = {name: [launches(*shape, own) for _ in range(2)] for name, own in (("old", 0.1), ("new", 0.1 + gain))}
        first, both = ([Entry(name, turns[:n], name == "old") for name, turns in seats.items()] for n in (1, 2))
        leads += bool(decide_round(first, rules).to_confirm) and decide_confirmation(both, rules).leader_id == "new"
    assert least <= leads / 1000 <= most


def test_noisy_hardware_is_named_with_the_smallest_gain_that_it_can_find(manifest):
    calm, noisy, hopeless = (calibrate(noise(0.05, sd), [], Aim(), manifest) for sd in (0.01, 0.08, 0.9))
    assert (calm.too_noisy, calm.smallest_gain, calm.pool_size) == (False, 0.05, 2 * calm.proposal.prompts_per_round)
    assert noisy.too_noisy and noisy.smallest_gain > 0.05 and noisy.proposal.device_minutes <= 30
    assert hopeless.too_noisy and hopeless.proposal is None


def test_the_bars_leave_room_above_the_worst_honest_variant(manifest):
    tried = [Variant(name="a", mean_logit_gap=0.004, max_logit_gap=0.05), Variant(name="b", problem="no diff")]
    result = calibrate(noise(0.05, 0), tried, Aim(), manifest)
    assert (result.max_mean_logit_gap, result.max_logit_gap) == (0.02, 0.5)
    assert calibrate(noise(0.05, 0), tried[1:], Aim(), manifest).max_mean_logit_gap is None
