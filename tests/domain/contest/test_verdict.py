import pytest

from domain.contest.measurements import Forced, Forcing, Launch, Question, Reference
from domain.contest.verdict import decide, needs_forcing, needs_launch

QUESTION = Question(line=7, prompt_tokens=(9,), truncated=False, reply_tokens=(0, 1))
REFERENCE = Reference(questions=[QUESTION] * 6, stop_questions=(), warm_up_tokens=(), vocab_size=10)
TIMES = {"fast": (40, 50), "slow": (10, 90)}


def forcing(gap=0):
    rated = [Forced(line=7, token_ids=(0, 1), logprobs=(-1, -1), gaps=(gap, gap))]
    return Forcing(baseline=rated, candidate=rated)


@pytest.fixture
def launch(pair):
    def launch(kind, **reply):
        if kind == "crash":
            return Launch(attempt=1, failure="it crashed", log="", log_tail="Boom")
        timed = pair((90, 100), TIMES[kind])
        timed = timed.model_copy(update={"candidate": timed.candidate.model_copy(update=reply)})
        return Launch(attempt=1, pairs=[timed] * 6, log="", log_tail="")

    return launch


@pytest.mark.parametrize(
    ("kinds", "status", "score"),
    [
        ("fast", "scored", 0.5),
        ("crash fast", "scored", 0.5),
        ("slow fast", "scored", 0.1),
        ("slow crash slow", "disqualified", 0.1),
        ("slow crash crash", "disqualified", None),
    ],
)
def test_a_fault_gets_one_more_launch_and_the_first_whole_launch_is_scored(launch, manifest, kinds, status, score):
    launches = [launch(kind) for kind in kinds.split()]
    wanted = [needs_launch(launches[:count], manifest.ceilings) for count in range(len(launches) + 1)]
    assert wanted == [True] * len(launches) + [False]
    verdict = decide(launches, REFERENCE, forcing(), manifest)
    assert (verdict.status, verdict.score and verdict.score.value) == (status, score)


def test_a_repeated_crash_is_disqualified_with_the_end_of_its_log(launch, manifest):
    verdict = decide([launch("crash")] * 2, REFERENCE, Forcing(), manifest)
    assert (verdict.reason, verdict.checks[0].evidence["log_tail"]) == ("it crashed, in 2 launches", "Boom")


def test_a_fast_patch_with_other_answers_is_disqualified(launch, manifest):
    verdict = decide([launch("fast")], REFERENCE, forcing(gap=0.5), manifest)
    assert (verdict.status, verdict.reason) == ("disqualified", "mean logit gap is 0.5000, above 0.02")


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"token_ids": ()}, "has 0 tokens, where 2 were asked for"),
        ({"token_ids": (0, 10)}, "has token id 10, in a vocabulary of 10"),
        ({"text": ""}, "has the baseline's tokens, but other text"),
    ],
)
def test_a_malformed_reply_in_any_launch_is_disqualified_without_forcing(launch, manifest, reply, problem):
    launches = [launch("slow"), launch("fast", **reply)]
    assert needs_forcing(launches[:1], REFERENCE) and not needs_forcing(launches, REFERENCE)
    assert decide(launches, REFERENCE, Forcing(), manifest).reason == f"the reply to prompt 7 {problem}"
