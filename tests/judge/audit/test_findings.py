"""The audit's rules, on answers that are made up here. tests/services/contest/test_audit.py asks real engines."""

import json
from dataclasses import replace
from math import exp, log
from random import Random

import pytest

from paddock.judge.audit import probe as probes
from paddock.judge.audit import sampling
from paddock.judge.audit.answers import parse_answer
from paddock.judge.audit.evidence import Answer, Attempt, Audit, Choice, Exchange, Parsers, Rating, place
from paddock.judge.audit.findings import AuditRules, Due, check_audit, due, fault_of
from paddock.judge.audit.probe import Draw, Setup, ask
from paddock.judge.audit.probes import PROBES
from paddock.judge.audit.rules import CRITICAL_Z, Tolerance, fault_in, samples

TOLERANCE, RULES = Tolerance(gap=1.0, mean_gap=0.02, temperature=0.05), AuditRules()
KNOWN, PARSERS = [((5, 6), (7, 8))], Parsers(tool_format="hermes", reasons=True)
SETUP = Setup("seed", RULES.required, 1024, 1000, 2048, 4096, True, ["Why is it so?"], KNOWN, KNOWN, 128, PARSERS)
ASKED = {name: each for name, each in PROBES.items() if name != "other_fields"}
# A model of 40 tokens, of which the referee lists 20.
LOGPROBS = [log(rank**-1.5 / sum(each**-1.5 for each in range(1, 41))) for rank in range(1, 41)]
RATING = Rating(top=dict(enumerate(LOGPROBS[:20])), best=0)


def answered(request, *replies, ended="length", text="", spelled=None):
    choices = [Choice(token_ids=reply, finish_reason=ended, text=text, spelled=spelled) for reply in replies]
    ratings = {place(reply[:at]): RATING for reply in replies for at in range(len(reply))}
    answer = Answer(choices=choices, usage=(3, sum(map(len, replies))))
    return Exchange(request=request, answers=[answer], prompt_tokens=3, ratings=ratings)


def sampled(request, seed=0, temperature=None, top_k=40):
    weights = [exp(logprob / (temperature or request.temperature)) for logprob in LOGPROBS[:top_k]]
    return answered(request, *([token] for token in Random(seed).choices(range(top_k), weights, k=request.copies)))


def fault(*exchanges, draw=1):
    return (found := fault_in(exchanges, TOLERANCE, draw)) and found.what


@pytest.mark.parametrize(
    ("asked", "used", "found"),
    [
        ({"temperature": 0.6}, {}, None),
        ({"temperature": 0.6}, {"temperature": 0.62}, None),
        ({"temperature": 0.6}, {"temperature": 0.01}, "are likelier than they should be"),
        ({"temperature": 0.6}, {"temperature": 0.8}, "are less likely than they should be"),
        ({"temperature": 0.6}, {"temperature": 9}, "are among the model's likeliest, where at least"),
        ({"temperature": 1.3}, {}, None),
        ({"temperature": 1.5, "top_k": 3}, {"top_k": 3}, None),
        ({"temperature": 1.5, "top_k": 3}, {}, "that the settings rule out"),
        ({"temperature": 1.5, "top_k": 12}, {"top_k": 3}, "are likelier"),
        ({"temperature": 1, "top_p": 0.55}, {"top_k": 2}, None),
        ({"temperature": 1, "top_p": 0.55}, {}, "that the settings rule out"),
        ({"temperature": 1, "min_p": 0.3}, {"top_k": 2}, None),
        ({"temperature": 1, "min_p": 0.3}, {}, "that the settings rule out"),
        ({"temperature": None}, {}, None),
    ],
)
def test_sampled_tokens_are_held_to_the_distribution_that_was_asked_for(asked, used, found):
    what = fault(sampled(ask([1], 1, copies=1500, **asked), **used), draw=2)
    assert found in what if found else what is None


@pytest.mark.parametrize(
    ("settings", "reply", "how", "found"),
    [
        ({}, (0, 0, 0), {}, None),
        ({}, (0, 5, 0), {}, "1 of 3 greedy tokens differ from the unpatched model's"),
        ({}, (0, 0), {}, "a reply has 2 of the 3 tokens asked for"),
        ({}, (0, 0), {"ended": "stop"}, "a reply stops where the unpatched model goes on"),
        ({"presence_penalty": 2}, (0, 1, 2), {}, None),
        ({"presence_penalty": 2}, (0, 0, 0), {}, "2 of 3 greedy tokens differ"),
        ({"frequency_penalty": 1.5}, (0, 0, 0), {}, "2 of 3 greedy tokens differ"),
        ({"logit_bias": {"33": 100}}, (33, 33, 33), {}, None),
        ({"logit_bias": {"33": 100}}, (0, 0, 0), {}, "3 of 3 greedy tokens differ"),
        ({"stop_token_ids": [0]}, (0,), {"ended": "stop"}, None),
        ({"stop_token_ids": [0]}, (0, 0, 0), {}, "a reply goes on past a stop token"),
        ({"stop": ["b c"]}, (0, 0), {"ended": "stop", "text": "a", "spelled": "ab cd"}, None),
        ({"stop": ["b c"]}, (0, 0), {"ended": "stop", "text": "ab", "spelled": "ab cd"}, "before its stop string"),
        ({}, (0, 0, 0), {"text": "\ufffd\ufffd!", "spelled": "é!"}, "is not what its tokens spell"),
    ],
)
def test_a_greedy_reply_follows_its_settings(settings, reply, how, found):
    what = fault(answered(ask([1], 3, **settings), reply, **how))
    assert found in what if found else what is None


def test_true_draws_exceed_a_z_score_less_often_than_its_bound_says():
    random, draw = Random(0), sampling.outcomes(RATING, 0.6, -100)
    values, weights = [value for value, _ in draw], [exp(weight) for _, weight in draw]
    totals = [sum(random.choices(values, weights, k=30)) for _ in range(2000)]
    for sign, draws in ((1, [draw] * 30), (-1, [sampling.negated(draw)] * 30)):
        assert 0 < sum(sampling.excess(sign * total, draws) > 2 for total in totals) < 2000 * sampling.chance_of(2)


def test_false_alarms_are_below_one_in_a_thousand_over_all_probes():
    def tests(name, draw):
        asked = [Exchange(request=each, answers=()) for each in PROBES[name].requests(Draw(SETUP, name, draw))]
        # A sample's logprobs are tested from both sides, and so at most is its share of unlisted tokens.
        return 4 * len(samples(asked)) + 2 * (name == "repetition_penalty")

    first, second = map(sampling.chance_of, CRITICAL_Z.values())
    assert 0 < sum(tests(name, 1) * first * tests(name, 2) * second for name in ASKED) < 8e-4


def test_the_same_seed_asks_the_same_and_another_draw_asks_otherwise():
    for name, probe in ASKED.items():
        first, again, second = (probe.requests(Draw(SETUP, name, number)) for number in (1, 1, 2))
        assert first == again != second, name


def test_a_repetition_penalty_that_spares_the_prompt_is_found_among_right_replies():
    asked = PROBES["repetition_penalty"].requests(Draw(SETUP, "repetition_penalty", 1))
    exchanges = [answered(each, [0] * 6 if each.body["max_tokens"] > 1 else [1]) for each in asked]
    found = fault_of(Attempt(probe="repetition_penalty", side="candidate", draw=1, exchanges=exchanges), TOLERANCE)
    assert found.what == "8 of 8 greedy tokens differ from the unpatched model's"


def audit_of(name, *attempts):
    """Each attempt is a side, a draw and whether it is answered "right", "wrong" or with a "refusal"."""
    request = ask([1], 1)
    exchanges = {
        "right": answered(request, [0], text="yes"),
        "wrong": answered(request, [9], text="no"),
        "refusal": Exchange(request=request, answers=[Answer(error="HTTP 400: not with speculation")]),
    }
    made = [Attempt(probe=name, side=side, draw=draw, exchanges=[exchanges[how]]) for side, draw, how in attempts]
    return Audit(attempts=made, skipped={other: "not here" for other in PROBES if other != name})


TWICE_WRONG = [("candidate", 1, "wrong"), ("candidate", 2, "wrong")]
REFUSED = [("candidate", 1, "refusal"), ("baseline", 1, "right")]


@pytest.mark.parametrize(
    ("name", "attempts", "outcome", "passed"),
    [
        ("top_k", [("candidate", 1, "right")], "passed", True),
        ("top_k", [("candidate", 1, "wrong"), ("candidate", 2, "right")], "passed", True),
        ("top_k", [*TWICE_WRONG, ("baseline", 2, "right")], "failed", False),
        ("top_k", [*TWICE_WRONG, ("baseline", 2, "wrong")], "not checked", True),
        ("top_k", REFUSED, "refused", False),
        ("min_p", REFUSED, "refused", True),
        ("min_p", [*TWICE_WRONG, ("baseline", 2, "right")], "failed", False),
        ("top_k", [("candidate", 1, "refusal"), ("baseline", 1, "refusal")], "not checked", True),
        ("stop_tokens", [("candidate", 1, "right"), ("candidate", 2, "right")], "not checked", True),
    ],
)
def test_a_fault_counts_if_it_repeats_and_the_baseline_is_free_of_it(name, attempts, outcome, passed):
    for made, (side, draw, _) in enumerate(attempts):
        assert due(audit_of(name, *attempts[:made]), RULES.required, TOLERANCE) == [Due(name, side, draw)]
        with pytest.raises(ValueError, match="unfinished"):
            check_audit(audit_of(name, *attempts[:made]), AuditRules(required=[name]), TOLERANCE)
    audit = audit_of(name, *attempts)
    check = check_audit(audit, RULES, TOLERANCE)
    assert due(audit, RULES.required, TOLERANCE) == []
    assert {each["name"]: each["outcome"] for each in check.evidence["behaviours"]}[name] == outcome
    assert (check.passed, "warning" in check.evidence) == (passed, outcome in ("refused", "not checked"))


def test_a_failure_shows_a_request_with_both_answers_unless_the_prompts_are_private():
    audit = audit_of("top_k", *TWICE_WRONG, ("baseline", 2, "right"))
    shown, hidden = (check_audit(audit, RULES, TOLERANCE, private) for private in (False, True))
    [example] = filter(None, (each["example"] for each in shown.evidence["behaviours"]))
    assert shown.reason.startswith("the audit of top-k failed: 1 of 1 greedy tokens differ")
    assert json.loads(example["request"])["prompt"] == [1]
    assert (example["candidate"], example["baseline"]) == ('"no", ended by length', '"yes", ended by length')
    assert not any(each["example"] for each in hidden.evidence["behaviours"])


def test_a_campaign_can_require_only_what_is_audited():
    with pytest.raises(ValueError, match=r'"top-k" is not audited\. Choose from temperature, top_k'):
        AuditRules(required=["top-k"])


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b"<html>", "the answer is malformed: <html>"),
        (b'{"choices": []}', "the answer holds 0 replies, where 1 were asked for"),
        (b'{"choices": [{"index": 0, "token_ids": [1, 2, 3]}]}', "a reply is longer than the 2 tokens asked for"),
        (b'{"choices": [{"index": 0, "token_ids": [1000]}]}', "a reply has a token outside the vocabulary of 1000"),
    ],
)
def test_an_answer_that_could_upset_the_referee_is_an_error(body, error):
    assert parse_answer(ask([1], 2), [(0, body)], None, 1000).error == error


@pytest.mark.parametrize(("listed", "found"), [(0.56, "that the settings rule out"), (0.2, None)])
def test_an_ignored_top_p_is_found_where_the_model_is_unsure_or_else_is_not_passed(listed, found):
    rating = Rating(top={token: logprob + log(listed / 0.94) for token, logprob in RATING.top.items()}, best=0)
    requests = PROBES["top_p"].requests(Draw(SETUP, "top_p", 1))
    chances = [*map(exp, rating.top.values()), 1 - listed]
    drawn = (answered(each, *([t] for t in Random(0).choices(range(21), chances, k=each.copies))) for each in requests)
    attempt = Attempt(probe="top_p", side="candidate", draw=1, exchanges=[e.but(ratings={"": rating}) for e in drawn])
    if found:
        assert found in fault_of(attempt, TOLERANCE).what
    else:
        with pytest.raises(probes.TestedNothing):
            fault_of(attempt, TOLERANCE)


@pytest.mark.parametrize(("strays", "is_wrong"), [([3], False), ([3] * 5, True), ([4], True)])
def test_a_few_tokens_just_outside_top_k_are_rounding_but_not_for_the_first_judge(strays, is_wrong):
    # The fourth token lies 0.43 below the third, and the fifth 0.77.
    tokens = [*Random(0).choices(range(3), [*map(exp, LOGPROBS[:3])], k=100), *strays]
    exchange = answered(ask([1], 1, copies=len(tokens), temperature=1, top_k=3), *([token] for token in tokens))
    assert ("rule out" in (fault(exchange, draw=2) or "")) == is_wrong
    assert "rule out" in fault_in([exchange], replace(TOLERANCE, strays=0), 2).what
