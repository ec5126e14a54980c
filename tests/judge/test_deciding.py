import pytest

from paddock.judge.deciding import decide, next_launch
from paddock.judge.evidence import Launch, Reference
from paddock.judge.rules import Rules, Timing
from tests.sample_launches import RIGHT, launch, reply, stretch

REFERENCE, RULES = Reference(vocab_size=10), Rules()
TIMES = {"fast": (40, 50), "stalling": (10, 90)}


def measured(kind, forced=RIGHT, **own):
    if kind == "crash":
        return Launch(attempt=1, failure="it crashed", log_tail="Boom")
    candidate = reply(TIMES[kind], usage=(1, 2), logprobs=(-1.01, -1)).but(**own)
    timed = stretch([reply((90, 100), usage=(1, 2))] * 6, [candidate] * 6)
    found = launch(timed, forced=forced, with_logprobs=candidate)
    return found.but(forcing=found.forcing.but(with_logprobs=RIGHT))


def is_wanted(launches, rules=RULES, unless=lambda *_: None):
    return bool(next_launch(launches, REFERENCE, rules, unless))


@pytest.mark.parametrize(
    ("kinds", "status", "score"),
    [
        ("fast", "scored", 0.5),
        ("crash fast", "scored", 0.5),
        ("stalling fast", "scored", 1 - (0.9 * 0.5) ** 0.5),
        ("stalling crash stalling", "disqualified", 0.1),
        ("stalling crash crash", "disqualified", None),
    ],
)
def test_a_crash_or_a_breach_gets_one_more_launch_and_every_whole_launch_is_scored(kinds, status, score):
    launches = [measured(kind) for kind in kinds.split()]
    assert [is_wanted(launches[:count]) for count in range(len(launches) + 1)] == [True] * len(launches) + [False]
    verdict = decide(launches, REFERENCE, RULES)
    assert (verdict.status, verdict.score and verdict.score.value) == (status, pytest.approx(score))


def test_launches_go_on_while_the_rules_or_the_caller_ask_but_never_after_a_wrong_answer():
    fast, wrong = measured("fast"), measured("fast", RIGHT.but(gaps=(0.5, 0.5)))
    twice = Rules(timing=Timing(launches=2))
    assert is_wanted([fast], twice) and not is_wanted([fast, fast], twice)
    assert is_wanted([fast], unless=lambda *_: "unclear") and not is_wanted([wrong], twice, lambda *_: "unclear")
    assert decide([fast, wrong], REFERENCE, RULES).reason.startswith("mean logit gap is 0.2500, above 0.02")


def test_a_repeated_crash_is_disqualified_with_the_end_of_its_log():
    verdict = decide([measured("crash")] * 2, REFERENCE, RULES)
    assert (verdict.reason, verdict.checks[0].evidence["log_tail"]) == ("it crashed, in 2 launches", "Boom")


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"token_ids": ()}, "has 0 tokens, where 2 were asked for"),
        ({"token_ids": (0, 10)}, "has token id 10, in a vocabulary of 10"),
        ({"usage": (1, 4)}, "reports a usage of 1 + 4, for 1 + 2 tokens of prompt and reply"),
        ({"usage": None}, "reports no usage, for 1 + 2 tokens of prompt and reply"),
    ],
)
def test_a_malformed_reply_in_any_launch_is_disqualified_and_has_no_score(reply, problem):
    verdict = decide([measured("fast"), measured("fast", **reply)], REFERENCE, RULES)
    assert (verdict.reason, verdict.score) == (f"the reply to prompt 7 {problem}", None)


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
def test_what_an_engine_says_about_its_tokens_must_be_true(reply, spelled, problem):
    reason = decide([measured("fast", RIGHT.but(text=spelled), **reply)], REFERENCE, RULES).reason
    assert reason.endswith(problem) if problem else reason is None


def test_a_count_or_a_logprob_that_the_baseline_gets_as_far_off_is_no_fault():
    own = reply((40, 50), usage=(9, 2), logprobs=(-1.3, -1.3))
    found = launch(stretch([reply((90, 100), usage=(9, 2))] * 6, [own] * 6), forced=RIGHT, with_logprobs=own)
    found = found.but(forcing=found.forcing.but(with_logprobs=RIGHT, baseline_with_logprobs=RIGHT))
    assert decide([found.but(baseline_with_logprobs=own)], REFERENCE, RULES).reason is None
    exact = own.but(logprobs=(-1, -1))
    assert "off by 0.300" in decide([found.but(baseline_with_logprobs=exact)], REFERENCE, RULES).reason
