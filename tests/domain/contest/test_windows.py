"""A pool of traffic, the draw of its windows, and what each rule makes of their timings."""

import pytest

from paddock import demo
from paddock.domain.contest import windows
from paddock.domain.contest.ceilings import breaches, check_ceilings
from paddock.domain.contest.manifest import Ceilings, Manifest
from paddock.domain.contest.measurements import Launch, Pair
from paddock.domain.contest.score import score
from paddock.domain.contest.scoring_rules import scored_turns
from paddock.domain.contest.throughput import levels, warnings
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.domain.settings_file import validate
from paddock.domain.stream import Reply
from paddock.domain.traffic.request import Request, Traffic
from paddock.services.contest.campaigns import read_manifest

TIERS = [{"up_to": 100}, {"up_to": 900, "weight": 3}]


def rules(prompts=12, rule="median_speedup", clients=(1,), objectives=None, **traffic):
    values = {
        **read_manifest(demo.CAMPAIGN)[0].model_dump(),
        "workload": {"sha256": "0" * 64, "prompts_per_round": prompts},
        "traffic": {"window": 2, **traffic},
        "timing": {"concurrency": clients},
        "scoring": {"rule": rule},
        "objectives": objectives or {},
    }
    return validate(Manifest, values, "cup.toml")


def pool(manifest, requests, times_s=()):
    return windows.pool_of(Traffic(requests, times_s), manifest.traffic, lambda text: list(text.encode()), "w.jsonl")


def trace(count, **own):
    return [Request(line=at + 1, **{"input_length": 50, "output_length": 5, **own}) for at in range(count)]


def reply(ms, sent_ms=0):
    return Reply(token_ids=(1, 2), token_ms=(ms / 2, ms), e2e_ms=ms, sent_ms=sent_ms)


def launch(*timed):
    """Each window is a list of the baseline's reply, the candidate's, and their tier."""
    pairs = [
        Pair(first="baseline", baseline=theirs, candidate=own, concurrency=len(window), window=number, tier=tier)
        for number, window in enumerate(timed)
        for theirs, own, tier in window
    ]
    return Launch(attempt=1, pairs=tuple(pairs), log="", log_tail="")


def test_a_pool_of_prompts_keeps_the_hash_that_it_was_released_with():
    manifest, prompts = read_manifest(demo.CAMPAIGN)
    assert prompts.model_dump().keys() == {"prompts"} and sha256(prompts.canonical()) == manifest.workload.sha256


def test_a_window_is_consecutive_requests_and_a_confirmation_draws_others():
    manifest = rules()
    found, _ = pool(manifest, trace(24))
    first = windows.draw_round(found, manifest, 12, "seed")
    second = windows.draw_round(found, manifest, 12, "other", first)
    assert all(later.line == earlier.line + 1 for earlier, later in (each.requests for each in first.windows))
    assert sorted(first.lines + second.lines) == list(range(1, 25))
    assert first == windows.draw_round(found, manifest, 12, "seed") != windows.draw_round(found, manifest, 12, "other")


def test_a_window_names_the_earlier_requests_with_which_it_shares_most():
    blocks = [(1, 2), (1, 3), (7,), (8,), (1, 3, 4), (9,)]
    requests = [Request(line=1, input_length=10 * len(ids), hash_ids=ids, block_size=10) for ids in blocks]
    found, _ = pool(manifest := rules(), requests)
    drawn = {each.requests[0].number: each for each in windows.draw_round(found, manifest, 6, "seed").windows}
    assert [[each.number for each in drawn[start].earlier] for start in (0, 2, 4)] == [[], [], [1]]
    assert found.prefix_reuse == pytest.approx(30 / 100)


def test_a_trace_keeps_its_gaps_and_a_rate_has_its_mean():
    found, _ = pool(manifest := rules(arrivals="trace"), trace(2), times_s=[0, 1.5])
    [window] = windows.draw_round(found, manifest, 2, "seed").windows
    assert windows.due_s(window, 1, manifest.traffic, "seed") == [0, 1.5]
    paced = rules(arrivals="rate", rates=[4]).traffic
    assert sum(windows.due_s(window, 4, paced, str(seed))[1] for seed in range(2000)) == pytest.approx(500, rel=0.1)


def test_a_rows_settings_win_and_those_that_cannot_be_checked_are_named():
    settings = {"top_p": 0.5, "top_k": -1, "max_completion_tokens": 9, "seed": 1, "tools": []}
    found, notes = pool(rules(sampling={"temperature": 0.7, "top_p": 0.9}), trace(2, settings=settings), [0, 1])
    assert found.requests[0].settings == {"temperature": 0.7, "top_p": 0.5, "max_tokens": 9}
    assert '"seed", "tools"' in notes[0] and "the time is not used" in notes[1]
    with pytest.raises(Refused, match=r"w\.jsonl line 1: temperature is 'hot'"):
        pool(rules(), trace(1, settings={"temperature": "hot"}))


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"input_length": 1020}, "3 of the workload's 3 requests do not fit.*to 1026, or lower traffic.scale"),
        ({"input_length": 901}, "longer than every tier. The first is on line 1, with a prompt of 901"),
        ({"input_length": None, "token_ids": [5, 100]}, "outside the model's vocabulary"),
        ({"settings": {"stop_token_ids": [100]}}, "outside the model's vocabulary"),
        ({"settings": {"min_tokens": 6}}, "min_tokens above their longest reply"),
        ({"settings": {"stop": ["a", ""]}}, "line 1: stop"),
    ],
)
def test_a_request_that_cannot_be_timed_is_refused_with_its_line(own, said):
    manifest = rules(24, "completion_time", tiers=TIERS)
    with pytest.raises(Refused, match=said):
        windows.require_a_fit(pool(manifest, trace(3, **own))[0], manifest, vocab_size=100)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"rule": "goodput"}, r"needs \[objectives\]"),
        ({"rule": "completion_time", "arrivals": "trace"}, "is for a closed loop"),
        ({"clients": [4]}, "too few requests for 4 clients"),
        ({"tiers": TIERS}, "Only the rule completion_time weighs"),
        ({"speed": 2}, "speed needs rates"),
        ({"objectives": {"ttft_ms": 5}}, "ttft_ms is unknown"),
        ({"clients": [1, 2]}, "Use 24"),
    ],
)
def test_rules_that_would_ignore_a_setting_are_refused(given, said):
    with pytest.raises(Refused, match=said):
        rules(**given)


def test_completion_time_weighs_the_tiers_and_shows_the_one_that_loses():
    manifest = rules(24, "completion_time", tiers=TIERS)
    found, _ = pool(manifest, trace(13) + trace(30, input_length=500))
    assert windows.drawable(found, manifest) == 24
    drawn = windows.draw_round(found, manifest, 24, "seed").windows
    assert [{each.prompt_length for each in window.requests} for window in drawn] == [{50}, {500}] * 6

    short = [(reply(100), reply(110), 100), (reply(100, sent_ms=100), reply(110, sent_ms=110), 100)]
    long = [(reply(500), reply(300), 900), (reply(500, sent_ms=500), reply(300, sent_ms=300), 900)]
    timed = [launch(*[short, long] * 6)]
    assert score(scored_turns(timed, manifest)).value == pytest.approx((-0.1 + 3 * 0.4) / 4)
    rows = levels(timed, manifest.ceilings, manifest)
    assert [(row.tier, round(row.speedup, 3)) for row in rows] == [(100, -0.1), (900, 0.4), (None, 0.275)]
    assert rows[1].baseline_throughput == pytest.approx(4)
    assert list(warnings(rows, 0.275, "completion_time")) == [
        "its gain hides a loss of 10.0% at concurrency 1, prompts up to 100 tokens"
    ]


def test_goodput_counts_a_gain_that_most_windows_do_not_show():
    manifest = rules(rule="goodput", objectives={"p90_e2e_ms": 200}, arrivals="rate", rates=[2], speed=0.5)
    same, mended = (reply(100), reply(90), None), (reply(300), reply(150), None)
    timed = [launch(*[[same, same]] * 4, [same, mended], [mended, mended])]
    found = score(scored_turns(timed, manifest))
    assert found.value == pytest.approx(12 / 9 - 1) and found.low < 0 < found.high
    [row] = levels(timed, manifest.ceilings, manifest)
    assert (row.rate, row.concurrency, row.baseline_good_share) == (1, None, 0.75)
    assert (row.meets_objectives, row.baseline_meets_objectives) == (True, False)


def test_goodput_says_so_where_the_baseline_meets_every_objective():
    manifest = rules(rule="goodput", objectives={"p90_e2e_ms": 200}, arrivals="trace")
    timed = [launch(*[[(reply(100), reply(50), None)] * 2] * 6)]
    assert score(scored_turns(timed, manifest)).value == 0
    [warning] = warnings(levels(timed, manifest.ceilings, manifest), 0, "goodput")
    assert "says little" in warning and "100%" in warning


def test_a_ceiling_can_be_a_multiple_of_the_baselines_and_one_bad_window_breaks_none():
    ceilings, fine, slow = Ceilings(p90_e2e_ratio=1.5), (reply(10), reply(12), None), (reply(10), reply(20), None)
    assert not breaches(launch([slow] * 8, *[[fine] * 8] * 2).pairs, ceilings)
    pairs = launch([slow] * 4, [slow] * 4, [fine] * 4).pairs
    assert check_ceilings([pairs, pairs], ceilings).reason == (
        "p90 time to the end of a reply is 20 ms, and 20 ms on a fresh launch, above 1.5 times the baseline's 10 ms"
    )


def test_peak_memory_is_bounded_where_it_is_measured():
    ceilings, pairs = Ceilings(peak_memory_ratio=1.2), launch([(reply(10), reply(10), None)]).pairs
    greedy, modest = ({"baseline": 2**31, "candidate": int(factor * 2**31)} for factor in (1.5, 1.1))
    assert "peak memory is 3.00 GiB" in check_ceilings([pairs, pairs], ceilings, [greedy, greedy]).reason
    assert check_ceilings([pairs, pairs], ceilings, [greedy, modest]).passed
    assert "not measured" in check_ceilings([pairs], ceilings, [{}]).evidence["warning"]
