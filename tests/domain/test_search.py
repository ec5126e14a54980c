import random

import pytest

from paddock.domain.bench.capacity import Capacity, peak_rate
from paddock.domain.comparison.answer import answer_of
from paddock.domain.comparison.search import LEAST_GAIN, Search, Trial
from paddock.domain.comparison.space import UNSET, changes, choices_in, flag, space_of, switch, with_choices
from paddock.domain.engine import Engine
from paddock.domain.overrides import Allowed
from paddock.judge.gain import weigh
from paddock.judge.rules import Rules
from tests.sample_launches import launch, stretch

SPACE = switch("--no-cache") | flag("--block", 32, 64) | flag("--seqs", 8, 16, 64)
DEFAULTS = dict.fromkeys(SPACE, UNSET)


def searched(start, worth, noise=0.0, seed=0):
    """`worth` is each choice's true gain, or None for one that crashes."""
    search, chance = Search(SPACE, start), random.Random(seed)
    while choices := search.next():
        (best, gain), parts = search.best, [worth.get(each, 0) for each in choices.values()]
        trial = Trial(choices=choices, changes=changes(choices, best), outcome="crashed")
        if None not in parts:
            step = sum(parts) - sum(worth.get(each, 0) for each in best.values()) + chance.gauss(0, noise)
            trial = trial.but(outcome="best so far" if step >= LEAST_GAIN else "no better", gain=gain + step)
        search.trials.append(trial)
    return search


@pytest.mark.parametrize("seed", range(5))
def test_from_poor_settings_it_finds_the_best_in_far_fewer_launches_than_a_grid(seed):
    worth = {"--no-cache": -0.8, "--block 32": 0.1, "--block 64": 0.04, "--seqs 8": -0.3, "--seqs 64": None}
    search = searched(DEFAULTS | {"--cache": "--no-cache", "--seqs": "--seqs 8"}, worth, 0.005, seed)
    assert sum(worth.get(each, 0) for each in search.to_prove(0.025).choices.values()) == 0.1
    assert len(search.trials) <= 10
    assert sum(each.outcome == "crashed" for each in search.trials) == 1


def proved(chance, noise):
    """The judge's answer for two equal sides, after up to four launches that are each this far off."""
    launches, answer = [], "unclear"
    while answer == "unclear" and len(launches) < 4:
        off = chance.gauss(0, noise)
        launches.append(launch(stretch([100] * 12, [100 * (1 + off + chance.gauss(0, noise)) for _ in range(12)])))
        answer = answer_of(weigh(launches, Rules()), 0.05)
    return answer


@pytest.mark.parametrize(("noise", "runs"), [(0.01, 20), pytest.param(0.01, 200, marks=pytest.mark.benchmark)])
def test_where_nothing_helps_the_start_is_kept(noise, runs):
    chance, changed = random.Random(0), 0
    for seed in range(runs):
        search = searched(DEFAULTS, {}, noise, seed)
        while (trial := search.to_prove(0.025)) and (answer := proved(chance, noise)) != "faster":
            search.trials[search.trials.index(trial)] = trial.but(proof=answer)
        changed += bool(trial)
    assert changed <= 0.05 * runs


def test_after_a_wrong_winner_the_next_lacks_its_change():
    search = searched(DEFAULTS, {"--block 32": 0.3, "--seqs 8": 0.1})
    first = search.to_prove(0.025)
    assert changes(first.choices, DEFAULTS) == {"--block": "--block 32", "--seqs": "--seqs 8"}
    search.trials[search.trials.index(first)] = first.but(proof="wrong")
    assert changes(search.to_prove(0.025).choices, DEFAULTS) == {"--block": "--block 32"}


def test_a_campaigns_settings_are_a_space_and_choices_replace_only_their_own_flags():
    allowed = {
        "--seqs": Allowed(min=4, max=64),
        "MODE": Allowed(choices=("a b",)),
        "--no-cache": Allowed.model_validate(True),
    }
    space = space_of(allowed)
    assert space == {
        "--seqs": [f"--seqs {n}" for n in (64, 32, 16, 8, 4)],
        "MODE": ["MODE='a b'"],
        "--cache": ["--no-cache"],
    }
    start = Engine(flags=("--seqs", "2", "--other"))
    assert choices_in(start, space) == {"--seqs": "--seqs 2", "MODE": UNSET, "--cache": UNSET}
    changed = with_choices(start, {"--seqs": UNSET, "MODE": "MODE='a b'"})
    assert (changed.flags, changed.environment) == (("--other",), {"MODE": "a b"})


def test_replicas_are_for_the_busiest_minute_and_the_cost_is_at_the_rate_held():
    quiet, busy = range(0, 600, 10), [600 + n / 5 for n in range(300)]
    found = Capacity.of(2, 100, [*quiet, *busy], price=3.6)
    assert (found.peak_rate, found.replicas, found.cost) == (5, 3, pytest.approx(5))
    assert (peak_rate([0, 1, 2]), peak_rate([7]), Capacity.of(2, 100, (), None).replicas) == (1, None, None)


def test_a_wrong_change_is_not_proved_again_beside_another_that_made_no_difference():
    search = searched(DEFAULTS, {"--block 32": 0.3, "--seqs 8": 0.1, "--block 64": 0.29})
    first = search.to_prove(0.025)
    search.trials[search.trials.index(first)] = first.but(proof="wrong")
    assert first.choices["--seqs"] == "--seqs 8" != search.to_prove(0.025).choices["--seqs"]
