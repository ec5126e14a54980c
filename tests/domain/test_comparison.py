from collections import Counter
from random import Random

import pytest

from paddock.domain.comparison.answer import LAUNCH_SD, alpha_of, answer_of, sentence
from paddock.domain.comparison.profile import compare_times, own_times
from paddock.domain.contest.score import Score, Turn, estimate


def gain(value, low, high):
    return Score(value=value, low=low, high=high, total_speedup=value, prompts=16, covers_launch_variation=True)


@pytest.mark.parametrize(
    ("score", "answer", "said"),
    [
        (gain(0.2, 0.1, 0.3), "faster", "saves 20.0% of the time (95% interval +10.0% to +30.0%), which is 1.25 times"),
        (gain(-0.2, -0.3, -0.1), "slower", "takes 20.0% more time (95% interval +10.0% to +30.0%)"),
        (gain(0.02, 0.01, 0.04), "same", "as fast as A, to within 5.0%"),
        (gain(0, -0.06, 0.04), "unclear", "unclear which is faster"),
        (gain(0.04, 0.01, 0.08), "unclear", "B saves +4.0%"),
    ],
)
def test_same_is_shown_and_is_not_just_the_lack_of_a_difference(score, answer, said):
    assert answer_of(score, 0.05) == answer and said in sentence(answer, score, 0.05, "median_speedup")


def run_until_clear(random, truth, margin, looks=10):
    turns = []
    for look in range(1, looks + 1):
        offset = random.gauss(truth, LAUNCH_SD)
        turns += [Turn(len(turns), look, 1, random.gauss(offset, 0.04), 1, 1) for _ in range(16)]
        if (answer := answer_of(estimate(turns, LAUNCH_SD, alpha_of(look)), margin)) != "unclear":
            break
    return answer


def test_looking_after_every_launch_errs_at_most_once_in_twenty_and_finds_a_real_gain():
    random = Random(0)
    no_gain, at_the_margin, a_gain = (
        Counter(run_until_clear(random, truth, margin) for _ in range(400))
        for truth, margin in ((0, 1e-9), (0.05, 0.05), (0.1, 0.05))
    )
    assert no_gain["faster"] + no_gain["slower"] <= 20 and at_the_margin["same"] <= 20 and a_gain["faster"] >= 390


def event(name, start, length, kind="cpu_op", thread=1):
    return {"ph": "X", "cat": kind, "name": name, "ts": start * 1000, "dur": length * 1000, "pid": 1, "tid": thread}


def test_an_operator_is_charged_its_own_time_and_on_a_gpu_only_kernels_count():
    calls = [event("mm", 1, 6), event("linear", 0, 10), event("mm", 10, 2), event("add", 1, 3, thread=2), {"ph": "M"}]
    assert own_times(calls) == {"linear": 4, "mm": 8, "add": 3}
    assert own_times([*calls, event("gemm", 0, 5, "kernel")]) == {"gemm": 5}


def test_a_small_operator_that_changed_most_is_shown_beside_the_largest():
    same = {f"large{number}": 100 + number for number in range(20)}
    profile = compare_times(Counter(same), Counter({**same, "new": 5}), "a", "b")
    assert profile.operators[0].name == "large19" and profile.operators[-1].name == "new"
