from domain.contest.leaderboard import leaderboard
from domain.contest.records import Campaign, Patch, Seat, Verdict


def test_the_leader_is_first_and_only_scored_patches_have_a_rank(scored):
    scores = {"slow": -0.1, "wrong": 0.9, "close": 0.11, "leader": 0.1}
    statuses = {"waiting": "pending", "wrong": "disqualified"}
    patches = [
        Patch.model_construct(id=name, name=name, submitter="ann", status=statuses.get(name, "scored"))
        for name in ["waiting", *scores]
    ]
    seats = {
        name: Seat.model_construct(round_id="cup-r1", verdict=Verdict(checks=(), score=scored(value)))
        for name, value in scores.items()
    }
    rows = leaderboard(Campaign.model_construct(name="cup", leader_id="leader"), patches, seats)
    assert [(row.rank, row.submission_id, row.leader, row.score) for row in rows] == [
        (1, "leader", True, 0.1),
        (2, "close", False, 0.11),
        (3, "slow", False, -0.1),
        (None, "wrong", False, 0.9),
        (None, "waiting", False, None),
    ]
