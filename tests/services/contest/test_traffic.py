"""Campaigns on traffic: the examples, and one seat on real vLLM."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

from paddock import query
from paddock.domain.errors import Refused
from paddock.domain.scheduling.plan import Work
from paddock.judge.pool import require_a_fit
from paddock.services.contest import rounds
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.seats import Seating
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from paddock.services.scheduling import work
from paddock.services.tables.schema import TABLES
from paddock.services.warehouse.publish import publish
from tests import needs
from tests.sample_patches import runs_at_start, send_and_build
from tests.sample_traffic import RULES, chats

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*/?pu.toml")), ids=lambda f: f"{f.parent.name}-{f.stem}")
def test_each_example_can_be_read_and_fits_its_engine(file, tmp_path):
    rows = [f"2024-05-17 09:{at // 60 % 60:02}:{at % 60:02},{100 + at * 4},{20 + at % 300}" for at in range(3200)]
    (trace := tmp_path / "trace.csv").write_text("\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *rows]))
    manifest, pool = read_manifest(file, trace if "trace" in file.parent.name else None)
    require_a_fit(pool, manifest, vocab_size=1)
    arrivals = {"chat-trace": "trace", "retrieval": "rate", "long-inputs": "clients", "sglang-agents": "clients"}
    assert manifest.traffic.arrivals == arrivals[file.parent.name]
    is_shortened = manifest.traffic.scale < 1 or "short.toml" in file.read_text()
    assert is_shortened == (manifest.baseline.profile == "cpu")


def test_a_misspelt_setting_of_the_traffic_is_named(tmp_path):
    with pytest.raises(Refused, match=r"traffic\.scal is unknown\. Did you mean scale\?"):
        read_manifest(chats(tmp_path, rules=RULES + "[traffic]\nscal = 1"))


@pytest.mark.engine
@needs.sandbox
def test_chats_are_timed_on_a_warm_cache_and_an_engine_that_ignores_temperature_is_caught(contest, tmp_path):
    open_campaign(contest, *read_manifest(chats(tmp_path)))
    greedy = (ROOT / "benchmarks/patches/broken/ignore-temperature.patch").read_text()
    patch = runs_at_start(contest, 'print("draft:", __import__("os").listdir("/model/draft"))')
    patch_id = send_and_build(contest, patch + greedy[greedy.index("diff --git") :].encode(), campaign="chats")
    with work.holding(contest, Work("open_round", "chats-r1")):
        try:
            rounds.prepare_baseline(contest, rounds.open_round(contest, "chats-r1").id)
            [launch] = (seating := Seating(contest, patch_id)).stress()
            checks = {check.name: check for check in seating.judge().verdict.checks}
            rounds.close_round(contest, "chats-r1")
        finally:
            contest.engines.reap(keep=())

    assert [name for name, check in checks.items() if not check.passed] == ["sampling"]
    assert "at a temperature of 2 are likelier" in checks["sampling"].reason and checks["logit_gap"].evidence["tokens"]
    assert 1 < checks["ceilings"].evidence["peak_memory_ratio"]["candidate"][0] < 8 and verify(contest, patch_id).ok
    assert re.search(r"draft: .*model\.safetensors", contest.objects.get(launch.log).decode())
    status = patch_status(contest, patch_id)
    assert sum(bool(pair.question.messages) for pair in launch.pairs) >= 9
    assert len({pair.question.prompt_tokens[:10] for pair in launch.pairs}) == 1
    assert status.prefix_reuse > 0.6 and status.traffic_prefix_reuse > 0.6

    for name in TABLES:
        publish(contest, name)
    rows = query("FROM stress_requests WHERE side = 'candidate' ORDER BY position", home=contest.home.root).to_dicts()
    for first, second in pairwise(rows):
        if first["prompt_line"] % 2:
            assert second["sent_ms"] >= first["sent_ms"] + first["e2e_ms"] and first["output_tokens"] <= 4
    # Only a stretch that holds the traffic's very first request has no earlier one to share its system prompt with.
    assert [row["cached_tokens"] for row in rows[1:]].count(128) >= len(rows) - 2
    [[redone, reported, rule, cores]] = query(
        """
        SELECT sum(output_tokens) / sum(seconds), any_value(throughput), any_value(rule), any_value(cpu_cores)
        FROM stress_windows JOIN round_levels USING (round_id) JOIN round_entries USING (round_id)
        JOIN campaigns USING (campaign) WHERE side = 'candidate'
        """,
        home=contest.home.root,
    ).rows()
    assert redone == pytest.approx(reported) and rule == "completion_time" and cores >= 1
