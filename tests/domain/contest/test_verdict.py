import pytest

from paddock.domain.contest.measurements import Forced, Forcing, Launch, Question, Reference, audited, timed
from paddock.domain.contest.verdict import completed, decide, needs_forcing, next_share

QUESTION = Question(line=7, prompt_tokens=(9,), truncated=False, reply_tokens=(0, 1))
REFERENCE = Reference(questions=[QUESTION] * 6, stop_questions=(), warm_up_tokens=(), vocab_size=10)
TIMES = {"fast": (40, 50), "slow": (10, 90)}


def judge(launches, manifest, gap=0, spelled="hi"):
    own = Forced(line=7, token_ids=(0, 1), logprobs=(-1, -1), gaps=(gap, gap), text="hi")
    pairs, audits = (len(each(completed(launches), REFERENCE)) for each in (timed, audited))
    forcing = Forcing(baseline=[own] * pairs, candidate=[own.but(text=spelled)] * pairs, audits=[own] * audits)
    return decide(launches, REFERENCE, forcing, manifest)


@pytest.fixture
def launch(pair):
    def launch(kind, share=range(6), **reply):
        if kind == "crash":
            return Launch(attempt=1, failure="it crashed", log="", log_tail="Boom")
        both = pair((90, 100), TIMES[kind])
        honest = both.candidate.but(usage=(1, 2), logprobs=(-1.01, -1))
        both = both.but(baseline=both.baseline.but(usage=(1, 2)), candidate=honest.but(**reply))
        measured = {"start": share.start, "pairs": [both] * len(share), "audit": both.candidate}
        return Launch(attempt=1, **measured, log="", log_tail="")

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
    wanted = [next_share(launches[:count], REFERENCE, manifest) for count in range(len(launches) + 1)]
    assert wanted == [range(6)] * len(launches) + [None]
    verdict = judge(launches, manifest)
    assert (verdict.status, verdict.score and verdict.score.value) == (status, score)


def test_each_share_gets_a_launch_until_the_seat_has_lost_or_is_malformed(launch, manifest):
    manifest = manifest.but(timing=manifest.timing.but(launches=2))
    first, second = launch("fast", range(3)), launch("fast", range(3, 6))
    for launches, wanted in (
        ([first, launch("crash")], range(3, 6)),
        ([first, second], None),
        ([first.but(lost_to="the baseline")], None),
        ([launch("fast", range(3), token_ids=())], None),
    ):
        assert next_share(launches, REFERENCE, manifest) == wanted
    assert judge([first, launch("crash"), second], manifest).score.prompts == 6


def test_a_repeated_crash_is_disqualified_with_the_end_of_its_log(launch, manifest):
    verdict = judge([launch("crash")] * 2, manifest)
    assert (verdict.reason, verdict.checks[0].evidence["log_tail"]) == ("it crashed, in 2 launches", "Boom")


def test_a_fast_patch_with_other_answers_is_disqualified(launch, manifest):
    assert judge([launch("fast")], manifest, gap=0.5).reason.startswith("mean logit gap is 0.5000, above 0.02")


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"token_ids": ()}, "has 0 tokens, where 2 were asked for"),
        ({"token_ids": (0, 10)}, "has token id 10, in a vocabulary of 10"),
        ({"usage": (1, 4)}, "reports a usage of 1 + 4, for 1 + 2 tokens of prompt and reply"),
        ({"usage": None}, "reports no usage, for 1 + 2 tokens of prompt and reply"),
    ],
)
def test_a_malformed_reply_in_any_launch_is_disqualified_without_forcing(launch, manifest, reply, problem):
    launches = [launch("slow"), launch("fast", **reply)]
    assert needs_forcing(launches[:1], REFERENCE) and not needs_forcing(launches, REFERENCE)
    assert decide(launches, REFERENCE, Forcing(), manifest).reason == f"the reply to prompt 7 {problem}"


@pytest.mark.parametrize(
    ("reply", "spelled", "problem"),
    [
        ({"text": ""}, "hi", "has text that its token ids do not spell"),
        ({"token_ids": (0, 2)}, "ho", "has text that its token ids do not spell"),
        ({"token_ids": (0, 2), "text": "h"}, "h\ufffd", None),
        ({"token_ids": (0, 2), "text": "?"}, None, None),
        ({"logprobs": (0, 0)}, "hi", "are off by 1.000 on average, above 0.1"),
        ({"logprobs": ()}, "hi", "reports 0 logprobs, for 2 tokens"),
    ],
)
def test_what_an_engine_says_about_its_tokens_must_be_true(launch, manifest, reply, spelled, problem):
    reason = judge([launch("fast", **reply)], manifest, spelled=spelled).reason
    assert reason.endswith(problem) if problem else reason is None
