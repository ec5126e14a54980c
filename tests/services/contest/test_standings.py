from paddock.services.contest.standings import contest_leaderboard, leaderboard_page, patch_status, rounds_page
from tests.sample_patches import FASTER, send


def test_the_leader_is_first_and_only_scored_patches_have_a_rank(contest, script):
    slow, wrong, leader, close = (script.enter(speed) for speed in (-0.1, 0.9, 0.1, 0.11))
    script.wrong.add(wrong)
    script.play("demo-r1", "demo-r2")
    waiting = send(contest, FASTER)
    rows = contest_leaderboard(contest, "demo")
    assert [(row.rank, row.submission_id, row.leader) for row in rows] == [
        (1, leader, True),
        (2, close, False),
        (3, slow, False),
        (None, wrong, False),
        (None, waiting, False),
    ]
    assert [patch_status(contest, row.submission_id).rank for row in rows] == [row.rank for row in rows]
    page = leaderboard_page(contest, "demo", offset=2, limit=2)
    assert (list(page.items), page.total) == (rows[2:4], 5)
    assert [[each.id for each in rounds_page(contest, "demo", at, 1).items] for at in range(3)] == [
        ["demo-r2"],
        ["demo-r1"],
        [],
    ]
