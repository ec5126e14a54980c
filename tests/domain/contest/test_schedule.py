from paddock.domain.contest import schedule
from paddock.domain.contest.manifest import Timing


def test_each_prompt_is_in_one_turn_of_one_launch_and_each_launch_has_every_level():
    timing = Timing(concurrency=(4, 1), launches=3)
    shares = schedule.shares(35, timing)
    assert shares == [range(10), range(10, 20), range(20, 35)]
    assert list(schedule.turns(shares[1], timing)) == [range(10, 11), range(11, 15), range(15, 16), range(16, 20)]


def test_a_look_comes_after_whole_passes_enough_for_an_interval_and_before_the_end():
    assert schedule.looks(100, Timing()) == {25, 50}
    assert schedule.looks(70, Timing(concurrency=(1, 4))) == {30, 35}
    assert schedule.looks(6, Timing()) == schedule.looks(100, Timing(looks=())) == set()


def test_a_confirmation_is_as_large_as_its_round_or_makes_up_the_checked_requests(manifest):
    assert [schedule.confirmation_size(manifest, checked) for checked in (6, 12, 55)] == [54, 48, 12]
    assert schedule.pool_size(manifest) == 60
