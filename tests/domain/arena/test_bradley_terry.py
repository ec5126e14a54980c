import itertools
import math

import numpy as np
import pytest

from paddock.domain.arena.bradley_terry import fit, fit_with_length
from paddock.domain.arena.pairs import LENGTH_BUCKETS, UNKNOWN_LENGTH, PairCounts, length_bucket
from paddock.domain.arena.rating_graph import length_explains_all, read_graph
from paddock.domain.arena.rating_tally import tally


def counts(rows, size=6):
    """Rows of (a, b, bucket, wins_a, wins_b, ties)."""
    return PairCounts(tuple(f"m{model:03}" for model in range(size)), *np.array(rows).T)


def strengths(rows, size=6):
    pairs = tally(counts(rows, size)).by_pair
    return fit(pairs, read_graph(pairs)).parameters[:-1]


def surprises(rows, parameters):
    margin = parameters[rows.a] - parameters[rows.b] + parameters[-1] * rows.bucket / LENGTH_BUCKETS
    return rows.wins_a + rows.ties / 2 - rows.battles * (1 + np.tanh(margin / 2)) / 2


def test_a_tie_is_half_a_win_each():
    first, second = strengths([(0, 1, 0, 5, 1, 2)])
    assert first - second == pytest.approx(math.log(6 / 2), abs=1e-9)


def test_a_long_ladder_of_lopsided_records_reaches_its_exact_maximum():
    ladder = strengths([(model, model + 1, 0, 1_000_000, 1, 0) for model in range(59)], size=60)
    assert -np.diff(ladder) == pytest.approx(math.log(1_000_000), abs=1e-7)


def test_where_no_maximum_exists_one_tie_is_added():
    first, second = strengths([(0, 1, 0, 5, 0, 0)])
    assert first - second == pytest.approx(math.log(5.5 / 0.5))


def test_beating_a_weak_model_too_does_not_lower_an_unbeaten_one():
    rows = [(0, 1, 0, 90, 10, 0), (2, 0, 0, 1, 0, 0)]
    before, after = strengths(rows), strengths([*rows, (2, 1, 0, 1, 0, 0)])
    assert after[2] - after[0] > before[2] - before[0]


def test_wild_counts_still_solve_the_likelihood_equations():
    random = np.random.default_rng(0)
    lengthwise = 0
    for _ in range(150):
        rows = [
            (*random.choice(6, 2, replace=False), random.integers(-5, 6), *random.choice([0, 0, 1, 3, 100_000], 3))
            for _ in range(random.integers(4, 14))
        ]
        tallies = tally(counts(rows))
        graph = read_graph(tallies.by_pair)
        plain = fit(tallies.by_pair, graph)
        controlled = fit_with_length(tallies.by_length, graph, plain.parameters)
        for fitted in filter(None, (plain, controlled)):
            inside = fitted.rows.take(~graph.crosses(fitted.rows))
            surprise = surprises(inside, fitted.parameters)
            assert inside.per_model(surprise, -surprise) == pytest.approx(0, abs=1e-4)
            if fitted is controlled and not fitted.length_ties:
                assert surprise @ inside.length == pytest.approx(0, abs=1e-4)
                lengthwise += 1
    assert lengthwise > 100


def test_length_explains_all_exactly_when_no_cycle_of_wins_goes_against_it():
    random = np.random.default_rng(1)
    answers = []
    for _ in range(200):
        wins = [(*random.choice(5, 2, replace=False), random.integers(-2, 6)) for _ in range(9)]
        cost = np.full((5, 5), np.inf)
        for winner, loser, bucket in wins:
            cost[winner, loser] = min(cost[winner, loser], bucket)
        cycles = (cycle for size in range(2, 6) for cycle in itertools.permutations(range(5), size))
        answers.append(all(sum(cost[edge] for edge in itertools.pairwise(cycle + cycle[:1])) >= 0 for cycle in cycles))
        assert length_explains_all(tally(counts([(*win, 1, 0, 0) for win in wins])).by_length, 1) == answers[-1]
    assert 20 < sum(answers) < 180


@pytest.mark.parametrize(
    ("len_a", "len_b", "bucket"), [(0, 0, 0), (7, 7, 0), (109, 91, 0), (11, 9, 1), (3, 1, 3), (9, 0, 5)]
)
def test_a_length_bucket_rounds_half_away_from_zero(len_a, len_b, bucket):
    assert (length_bucket(len_a, len_b), length_bucket(len_b, len_a)) == (bucket, -bucket)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((0, 0, 0, 1, 0, 0), "against itself"),
        ((0, 6, 0, 1, 0, 0), "not an index"),
        ((-1, 1, 0, 1, 0, 0), "not an index"),
        ((0, 1, 0, 1, -1, 0), "negative"),
        ((0, 1, -UNKNOWN_LENGTH, 1, 0, 0), "bucket"),
    ],
)
def test_malformed_counts_are_not_accepted(row, cause):
    with pytest.raises(ValueError, match=cause):
        counts([row])
