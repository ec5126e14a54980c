"""A pool of traffic, and the draw of a launch's stretches from it."""

from itertools import pairwise

import pytest

from paddock import demo
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate
from paddock.domain.traffic.request import Request, Traffic
from paddock.judge.drawing import draw, halves
from paddock.judge.pool import pool_of, require_a_fit
from paddock.judge.rules import Rules
from paddock.services.contest.campaigns import read_manifest

TIERS = [{"up_to": 100}, {"up_to": 900, "weight": 3}]
TEXT = {"input_length": None, "messages": [{"role": "user", "content": "Hello"}]}


def rules(rule="time_saved", prompts=None, clients=(1,), objectives=None, **traffic):
    values = {
        "workload": {"prompts_per_round": prompts},
        "traffic": traffic,
        "timing": {"concurrency": clients},
        "scoring": {"rule": rule},
        "objectives": objectives or {},
    }
    return validate(Rules, values, "cup.toml")


def pool(manifest, requests, times_s=()):
    return pool_of(Traffic(requests, times_s), manifest.traffic, lambda text: list(text.encode()), "w.jsonl")


def trace(count, **own):
    return [Request(line=at + 1, **{"input_length": 50, "output_length": 5, **own}) for at in range(count)]


def test_the_bundled_traffic_has_shared_prefixes_sampling_and_chats_from_one_client_to_saturation():
    manifest, found = read_manifest(demo.CAMPAIGN)
    alone, crowded = draw(found, manifest, "seed", 1)
    assert [(each.level.concurrency, len(each.requests)) for each in (alone, crowded)] == [(1, 8), (32, 48)]
    assert found.prefix_reuse > 0.7 and crowded.follows
    assert {"temperature" in each.settings for each in crowded.requests} == {True, False}


def test_a_stretch_is_consecutive_requests_and_each_launch_and_seed_draws_its_own():
    found, _ = pool(manifest := rules(), trace(500))
    drawn = [draw(found, manifest, seed, launch)[0] for seed in "ab" for launch in (1, 2)]
    assert all((later.line - earlier.line) % 500 == 1 for each in drawn for earlier, later in pairwise(each.requests))
    assert len({each.requests[0].line for each in drawn}) == len({each.seeds[0] for each in drawn}) == 4
    assert draw(found, manifest, "a", 1) == drawn[:1]


def test_a_short_pool_is_gone_through_again_with_other_first_words_and_conversations():
    found, _ = pool(manifest := rules(prompts=6), trace(2, conversation="one"))
    [drawn] = draw(found, manifest, "seed", 1)
    assert len(set(drawn.seeds)) == 3 and drawn.follows == {1: 0, 3: 2, 5: 4}


def test_a_stretch_names_the_other_requests_with_which_it_shares_most():
    blocks = [(1, 2), (1, 3), (7,), (8,), (1, 3, 4), (9,)]
    requests = [Request(line=1, input_length=10 * len(ids), hash_ids=ids, block_size=10) for ids in blocks]
    found, _ = pool(manifest := rules(prompts=2), requests)
    drawn = {each.requests[0].number: each for n in range(60) for each in draw(found, manifest, "seed", n)}
    assert [[each.number for each in drawn[start].earlier] for start in (0, 1, 2, 4)] == [[], [0], [], [1]]
    assert found.prefix_reuse == pytest.approx(30 / 100)


def test_a_stretch_that_wraps_round_to_the_first_request_with_its_prefix_still_begins_warm():
    requests = [Request(line=1, input_length=20, hash_ids=(1, 2 + at), block_size=10) for at in range(6)]
    found, _ = pool(manifest := rules(prompts=3), requests)
    drawn = {each.requests[0].number: each for n in range(60) for each in draw(found, manifest, "seed", n)}
    assert [[each.number for each in drawn[start].earlier] for start in range(6)] == [[], [0], [0], [0], [3], [4]]


def test_a_trace_keeps_its_gaps_and_a_rate_has_its_mean():
    found, _ = pool(manifest := rules(arrivals="trace", speed=2), trace(3), times_s=[0, 1, 5])
    drawn = {each.requests[0].number: each.due_s for n in range(30) for each in draw(found, manifest, "seed", n)}
    assert drawn == {0: [0, 0.5, 2.5], 1: [0, 2, 3.25], 2: [0, 1.25, 1.75]}
    paced = rules(prompts=2001, arrivals="rate", rates=[8], speed=0.5)
    assert draw(found, paced, "seed", 1)[0].due_s[-1] == pytest.approx(500, rel=0.1)


def test_completion_time_gives_each_tier_a_stretch_of_its_own():
    found, _ = pool(manifest := rules("completion_time", tiers=TIERS), trace(13) + trace(30, input_length=500))
    assert [{each.prompt_length for each in own.requests} for own in draw(found, manifest, "s", 1)] == [{50}, {500}]
    with pytest.raises(Refused, match="in the tier up to 900"):
        require_a_fit(pool(manifest, trace(3))[0], manifest, vocab_size=100)


def test_a_rows_settings_win_and_those_that_a_trace_loses_are_named():
    settings = {"top_p": 0.5, "top_k": -1, "max_completion_tokens": 9, "seed": 1, "tools": []}
    found, notes = pool(rules(sampling={"temperature": 0.7, "top_p": 0.9}), trace(2, settings=settings), [0, 1])
    assert found.requests[0].settings == {"temperature": 0.7, "top_p": 0.5, "max_tokens": 9}
    assert '"seed", "tools"' in notes[0] and "the time is not used" in notes[1]
    assert 'lost "seed", "tools"' in found.requests[0].changes
    with pytest.raises(Refused, match=r"w\.jsonl line 1: temperature is 'hot'"):
        pool(rules(), trace(1, settings={"temperature": "hot"}))


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"input_length": 1020}, "3 of the workload's 3 requests do not fit.*to 1026, or lower traffic.scale"),
        ({"input_length": 901}, "longer than every tier. The first is on line 1, with a prompt of 901"),
        ({"input_length": None, "token_ids": [5, 100]}, "outside the model's vocabulary"),
        ({**TEXT, "settings": {"stop_token_ids": [100]}}, "outside the model's vocabulary"),
        ({**TEXT, "settings": {"min_tokens": 6}}, "min_tokens above their longest reply"),
        ({"settings": {"stop": ["a", ""]}}, "line 1: stop"),
    ],
)
def test_a_request_that_cannot_be_timed_is_refused_with_its_line(own, said):
    manifest = rules("completion_time", tiers=TIERS)
    with pytest.raises(Refused, match=said):
        require_a_fit(pool(manifest, trace(3, **own))[0], manifest, vocab_size=100)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"rule": "goodput"}, r"needs \[objectives\]"),
        ({"rule": "completion_time", "arrivals": "trace"}, "is for a closed loop"),
        ({"clients": [4], "arrivals": "trace"}, "timing.concurrency is for a closed loop"),
        ({"tiers": TIERS}, "Only the rule completion_time weighs"),
        ({"speed": 2}, "speed needs rates"),
        ({"objectives": {"ttft_ms": 5}}, "ttft_ms is unknown"),
    ],
)
def test_rules_that_would_ignore_a_setting_are_refused(given, said):
    with pytest.raises(Refused, match=said):
        rules(**given)


@pytest.mark.parametrize(
    "settings",
    [
        {"tools": [{"type": "function"}], "tool_choice": "required", "max_completion_tokens": 9},
        {"seed": 0, "temperature": 0},
        {"presence_penalty": -1},
        {"stop": "\n", "chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_a_request_with_fields_of_its_own_keeps_just_those(settings):
    [found] = pool(rules(), trace(1, **TEXT, settings=settings))[0].requests
    assert (found.is_free, found.settings, found.changes) == (True, settings, ())


def test_a_stretch_of_the_later_half_finds_its_shared_prefix_in_the_cache_too():
    manifest = rules(prompts=4)
    earlier, later = halves(pool(manifest, trace(100, hash_ids=[7], block_size=32))[0])
    assert (
        [each.sharers for each in later.requests] == [each.sharers for each in earlier.requests] == [(), *[(0,)] * 49]
    )
    stretches = [draw(later, manifest, "seed", launch)[0] for launch in range(1, 9)]
    assert all(later.requests[0] in [*each.earlier, *each.requests] for each in stretches)
