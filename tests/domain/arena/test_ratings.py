import csv
import itertools
import math
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from paddock.domain.arena.pairs import LENGTH_BUCKETS, UNKNOWN_LENGTH, PairCounts
from paddock.domain.arena.ratings import Anchors, rate

BATTLES = Path(__file__).resolve().parents[4] / "shared" / "data" / "battles"
POINTS = 400 / math.log(10)
FIRST_FIT = Anchors()


def met(a, b, wins, losses, ties=0, bucket=UNKNOWN_LENGTH):
    return a, b, bucket, wins, losses, ties


def rated(rows, anchors=FIRST_FIT, names=None):
    names = names or tuple(dict.fromkeys(name for row in rows for name in row[:2]))
    table = np.array([(names.index(a), names.index(b), *rest) for a, b, *rest in rows], int).reshape(-1, 6)
    return rate(PairCounts(names, *table.T), anchors)


def column(ratings, field="celo_rating"):
    return {row.name: getattr(row, field) for row in ratings.rows}


def widths(ratings):
    return {row.name: row.rating_high - row.rating_low for row in ratings.rows}


def mean(ratings, names, field="celo_rating"):
    return np.mean([column(ratings, field)[name] for name in names])


def members(ratings):
    return ["".join(reference_set) for reference_set in ratings.anchors.reference_sets]


LEAGUE = [met("a", "b", 600, 300, 100), met("b", "c", 550, 350, 100), met("a", "c", 700, 200, 100)]


def llmfao_differences():
    with (BATTLES / "llmfao-crowd.csv").open(encoding="utf-8") as votes:
        rows = [
            met(vote["left"], vote["right"], *(vote["winner"] == outcome for outcome in ("left", "right", "tie")))
            for vote in csv.DictReader(votes)
        ]
    ratings = column(rated(rows))
    centre = np.mean(list(ratings.values()))
    with (BATTLES / "llmfao-crowd-ratings.csv").open(encoding="utf-8") as expected:
        return [abs(ratings[row["model"]] - centre - float(row["centred_rating"])) for row in csv.DictReader(expected)]


@pytest.mark.skipif(not BATTLES.is_dir(), reason="the LLMFAO votes are not beside this checkout")
def test_llmfao_ratings_are_within_half_a_point_of_the_reference():
    differences = llmfao_differences()
    assert len(differences) == 59
    assert max(differences) < 0.5


def coverage(tie_share, length_effect=0, size=20, battles=4000):
    """Ties take equally from both sides, so the expected score is still the Bradley-Terry chance."""
    names, held = tuple(map(str, range(size))), []
    for seed in range(200):
        random = np.random.default_rng(seed)
        truth = random.uniform(-100, 100, size)
        truth += 1000 - truth.mean()
        a = random.integers(size, size=battles)
        b = (a + random.integers(1, size, battles)) % size
        bucket, margin = np.full(battles, UNKNOWN_LENGTH), truth[a] - truth[b]
        if length_effect:
            wordiness = random.integers(4, size=size)
            bucket = wordiness[a] - wordiness[b] + random.integers(-2, 3, battles)
            margin += length_effect * bucket / LENGTH_BUCKETS
        draw = random.random(battles) - 1 / (1 + 10 ** (-margin / 400))
        outcomes = np.array([draw < -tie_share / 2, draw > tie_share / 2, abs(draw) <= tie_share / 2], int)
        for row in rate(PairCounts(names, a, b, bucket, *outcomes), Anchors()).rows:
            if length_effect:
                held.append(row.length_controlled_low <= truth[int(row.name)] <= row.length_controlled_high)
            else:
                held.append(row.rating_low <= truth[int(row.name)] <= row.rating_high)
    return np.mean(held)


@pytest.mark.parametrize("tie_share", [0, 0.4])
def test_intervals_hold_the_true_rating_95_times_in_100(tie_share):
    assert 0.93 <= coverage(tie_share) <= 0.97


def test_length_controlled_intervals_hold_the_true_rating_95_times_in_100():
    assert 0.93 <= coverage(0, length_effect=300) <= 0.97


def test_two_models_are_rated_and_counted():
    first, second = rated([met("b", "a", 0, 5, 1), met("a", "b", 4, 0, 1)], names=("idle", "b", "a")).rows
    assert (first.celo_rating, second.celo_rating) == (1200, 800)
    assert (first.name, first.num_battles, first.num_wins, first.num_losses, first.num_ties) == ("a", 11, 9, 0, 2)
    assert (first.win_ratio, second.win_ratio, second.num_losses) == (9 / 11, 0, 9)
    assert (first.flag, second.flag) == (None, None)


@pytest.mark.parametrize("rows", [[], [met("a", "b", 0, 0)]])
def test_no_battles_give_no_rows(rows):
    ratings = rated(rows)
    assert (ratings.rows, ratings.anchors, ratings.length_effect) == ((), Anchors(), None)


def test_one_battle_gives_flagged_ratings_and_settles_no_rank():
    ratings = rated([met("a", "b", 1, 0)])
    assert column(ratings, "flag") == {"a": "never_lost", "b": "never_won"}
    assert column(ratings) == pytest.approx({"a": 1095.42, "b": 904.58}, abs=0.01)
    assert min(widths(ratings).values()) > 500
    assert [(row.rank, row.rank_best, row.rank_worst) for row in ratings.rows] == [(1, 1, 2), (2, 1, 2)]


@pytest.mark.parametrize("ties", [1, 10, 1000])
def test_all_ties_share_a_rank_and_leave_room_for_unseen_wins(ties):
    ratings = rated([met("a", "b", 0, 0, ties)])
    assert [(row.celo_rating, row.rank, row.flag) for row in ratings.rows] == [(1000, 1, None)] * 2
    assert ratings.rows[0].rating_high > column(rated([met("a", "b", 1, 0, ties)]))["a"]


def test_two_busy_sets_that_tied_once_are_not_precisely_placed():
    ratings = rated([met("a", "b", 5000, 5000), met("c", "d", 5000, 5000), met("a", "c", 0, 0, 1)])
    assert min(widths(ratings).values()) > 500


@pytest.mark.parametrize(("wins", "losses", "flag", "rank"), [(50, 0, "never_lost", 1), (0, 50, "never_won", 4)])
def test_a_newcomer_with_a_perfect_record_is_flagged_and_moves_nobody(wins, losses, flag, rank):
    before = rated(LEAGUE)
    rows = [*LEAGUE, met("new", "a", wins, losses), met("new", "c", wins, losses)]
    for anchors in (before.anchors, Anchors()):
        after = rated(rows, anchors)
        assert {name: column(after)[name] for name in "abc"} == pytest.approx(column(before), abs=1e-6)
        assert column(after, "flag") == {"a": None, "b": None, "c": None, "new": flag}
        assert column(after, "rank")["new"] == rank
        assert 800 < widths(after)["new"] < 2000
        assert widths(after)["a"] == pytest.approx(widths(before)["a"], rel=0.01)


def test_a_set_that_never_lost_to_the_rest_is_flagged_and_keeps_its_own_differences():
    before = rated(LEAGUE)
    after = rated([*LEAGUE, *(met(x, y, 10, 1) for x, y in ("wx", "xy", "yz")), met("z", "a", 3, 0)], before.anchors)
    assert column(after, "flag") == dict.fromkeys("abc") | dict.fromkeys("wxyz", "one_sided")
    assert column(after)["w"] - column(after)["x"] == pytest.approx(400)
    assert column(after)["a"] == pytest.approx(column(before)["a"], abs=1e-6)


def test_groups_that_never_met_are_scaled_and_ranked_apart():
    ratings = rated([met("y", "z", 900, 100), met("A", "B", 2, 1), *LEAGUE])
    assert [(row.name, row.component, row.rank) for row in ratings.rows] == [
        *[("a", 1, 1), ("b", 1, 2), ("c", 1, 3)],
        *[("y", 2, 1), ("z", 2, 2)],
        *[("A", 3, 1), ("B", 3, 2)],
    ]
    assert [(row.rank_best, row.rank_worst) for row in ratings.rows[3:]] == [(1, 1), (2, 2), (1, 2), (1, 2)]
    assert [mean(ratings, group) for group in ("abc", "yz", "AB")] == pytest.approx([1000] * 3)


def test_a_rank_range_spans_the_models_whose_intervals_overlap():
    ratings = rated([met("a", "b", 900, 100), met("b", "c", 505, 495), met("c", "d", 900, 100)])
    assert [(row.rank_best, row.rank_worst) for row in ratings.rows] == [(1, 1), (2, 3), (2, 3), (4, 4)]


def test_equal_records_share_a_rank():
    rows = [met(twin, rival, wins, 7, 2) for twin in "amz" for rival, wins in (("top", 1), ("low", 23))]
    assert column(rated(rows), "rank") == {"top": 1, "a": 2, "m": 2, "z": 2, "low": 5}


def test_the_order_of_rows_names_and_sides_changes_no_bit():
    random = np.random.default_rng(2)
    rows = [
        met(*map(str, random.choice(12, 2, replace=False)), *random.integers(4, size=3), bucket)
        for bucket in random.choice([UNKNOWN_LENGTH, *range(-5, 6)], 300)
    ] + [met("new", "3", 4, 0, bucket=2), met("y", "z", 1, 1), met("v", "w", 1, 1)]
    expected = rated(rows)
    assert expected.length_effect is not None
    for _ in range(5):
        mixed = [
            met(b, a, losses, wins, ties, bucket if bucket == UNKNOWN_LENGTH else -bucket)
            if random.random() < 0.5
            else met(a, b, wins, losses, ties, bucket)
            for a, b, bucket, wins, losses, ties in rows
        ]
        random.shuffle(mixed)
        assert rated(mixed) == expected


def test_stored_anchors_give_the_same_result_again():
    first = rated([*LEAGUE, met("new", "a", 3, 1), met("y", "z", 5, 2)])
    stored = Anchors.model_validate_json(first.anchors.model_dump_json())
    assert rated([*LEAGUE, met("new", "a", 3, 1), met("y", "z", 5, 2)], stored) == first


def test_strong_newcomers_do_not_shift_the_rest():
    before = ratings = rated(LEAGUE)
    rows = list(LEAGUE)
    for name, wins in itertools.product("xy", (30, 900)):
        rows.append(met(name, "a", wins, 20))
        ratings = rated(rows, ratings.anchors)
    assert {name: column(ratings)[name] for name in "abc"} == pytest.approx(column(before), abs=1e-6)
    assert members(ratings) == ["abc"]


def test_the_reference_set_keeps_its_mean_while_its_members_move():
    before = rated(LEAGUE)
    after = rated([*LEAGUE, met("c", "a", 400, 0), met("new", "b", 90, 10)], before.anchors)
    assert column(after)["c"] > column(before)["c"] + 30
    assert mean(after, "abc") == pytest.approx(1000)


def test_a_model_with_few_battles_does_not_hold_the_scale():
    before = rated([*LEAGUE, met("thin", "a", 1, 1)])
    after = rated([*LEAGUE, met("thin", "a", 1, 99)], before.anchors)
    assert mean(before, ["a", "b", "c", "thin"]) == pytest.approx(1000)
    assert column(after)["a"] == pytest.approx(column(before)["a"], abs=1e-6)


def test_a_reference_set_from_a_handful_of_battles_is_replaced_without_a_jump():
    early = [met("x", "y", 2, 1)]
    later = rated([*early, *LEAGUE, met("x", "a", 1, 1)], rated(early).anchors)
    assert mean(later, "xy") == pytest.approx(1000)
    assert members(later) == ["abc"]
    assert widths(later)["a"] < 30 < 500 < widths(later)["x"]


@pytest.mark.parametrize("left", [[], [met("gone", "a", 5, 0)]])
def test_voiding_a_reference_models_votes_does_not_shift_the_rest(left):
    first = rated([*LEAGUE, met("gone", "a", 500, 500)])
    before = rated([*LEAGUE, met("gone", "a", 1900, 500)], first.anchors)
    after = rated([*LEAGUE, *left], before.anchors)
    assert "gone" in before.anchors.reference_sets[0]
    assert mean(after, "abc") == pytest.approx(mean(before, "abc"))
    assert members(after) == ["abc"]


def test_when_groups_merge_the_busier_one_keeps_its_scale():
    apart = [*LEAGUE, met("A", "B", 300, 200)]
    before = rated(apart)
    after = rated([*apart, met("B", "a", 90, 10)], before.anchors)
    assert (members(before), members(after)) == (["abc", "AB"], ["abc"])
    assert mean(after, "abc") == pytest.approx(1000)


def test_when_a_group_splits_each_part_stays_where_it_was():
    apart = [*LEAGUE, met("y", "z", 600, 400)]
    before = rated([*apart, met("z", "a", 90, 10)])
    assert column(rated(apart, before.anchors)) == pytest.approx(column(before), abs=1e-5)


def test_length_control_removes_a_planted_length_bias():
    random = np.random.default_rng(3)
    truth, wordiness = {"terse": 1060, "plain": 1000, "wordy": 940}, {"terse": 0, "plain": 1, "wordy": 3}
    rows = []
    for (a, b), spread in itertools.product(itertools.combinations(truth, 2), range(-2, 3)):
        bucket = wordiness[a] - wordiness[b] + spread
        margin = truth[a] - truth[b] + 400 * bucket / LENGTH_BUCKETS
        wins = random.binomial(20_000, 1 / (1 + math.exp(-margin / POINTS)))
        rows.append(met(a, b, wins, 20_000 - wins, bucket=bucket))
    ratings = rated(rows)
    assert column(ratings, "rank")["wordy"] == 1
    assert column(ratings, "length_controlled_rating") == pytest.approx(truth, abs=3)
    assert ratings.length_effect == pytest.approx(400, abs=10)


@pytest.mark.parametrize("buckets", [(UNKNOWN_LENGTH,) * 3, (0, 0, 0), (1, 2, 3)])
def test_there_is_no_length_control_where_length_cannot_be_told_from_strength(buckets):
    ratings = rated([(a, b, bucket, *rest) for (a, b, _, *rest), bucket in zip(LEAGUE, buckets, strict=True)])
    assert ratings.length_effect is None
    assert {astuple(row)[-3:] for row in ratings.rows} == {(None, None, None)}


def test_a_group_without_lengths_has_no_length_controlled_rating():
    ratings = rated([*LEAGUE, met("x", "y", 7, 3, bucket=2), met("x", "y", 4, 6, bucket=-1), met("y", "z", 1, 1)])
    assert {name for name, rating in column(ratings, "length_controlled_rating").items() if rating} == set("xyz")
    assert mean(ratings, "xyz", "length_controlled_rating") == pytest.approx(1000)


@pytest.mark.parametrize("battles", [1, 1_000_000])
@pytest.mark.parametrize("sign", [1, -1])
def test_ratings_stay_finite_when_length_decides_every_battle(battles, sign):
    ratings = rated([met(a, b, battles, 0, bucket=2 * sign) for a, b in itertools.permutations("abc", 2)])
    assert 500 < sign * ratings.length_effect < 10_000
    for row in ratings.rows:
        assert row.length_controlled_rating == pytest.approx(1000)
        assert 200 < row.length_controlled_high - row.length_controlled_low < 2000


def test_no_models_interval_is_widened_for_having_the_most_decided_battles():
    rows = [met(a, b, 400, 400, 200) for a, b in itertools.combinations("abcde", 2)]
    found = widths(rated([*rows, met("a", "b", 0, 0, 100), met("c", "d", 10, 10)]))
    assert max(found.values()) < 1.05 * min(found.values())
