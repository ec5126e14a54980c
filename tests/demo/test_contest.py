"""`paddock demo` on real vLLM, from its patches to the warehouse."""

import json
import time
from types import SimpleNamespace

import duckdb
import pytest

from paddock.domain.contest.stages import STAGES
from paddock.judge.evidence import Reference
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform
from paddock.services.warehouse.query import ensure_catalog
from tests import needs
from tests.command_line import engines, in_background, living, paddock_json, processes_of

pytestmark = [pytest.mark.engine, needs.sandbox]

FASTER, WRONG, DENIED = (f"demo-p{number}" for number in range(1, 4))


@pytest.fixture(scope="module")
def demo(module_folder):
    platform, seen, reads = Platform(), set(), []
    ensure_catalog(platform)
    # This reader stays open throughout, as an analyst's session would.
    analyst = duckdb.connect(platform.home.root / "warehouse.duckdb", read_only=True)
    with analyst, in_background(module_folder / "demo.out", "demo", "--json") as process:
        while process.poll() is None:
            if len(engines(platform)) == 2:
                seen |= processes_of(platform.home)
                reads.append(analyst.sql("SELECT count(*) FROM contest_leaderboard").fetchall())
            time.sleep(5)
    assert process.returncode == 0, (module_folder / "demo.err").read_text()
    rows = {row["submission_id"]: row for row in json.loads((module_folder / "demo.out").read_text())["leaderboard"]}
    return SimpleNamespace(platform=platform, rows=rows, seen=seen, reads=reads)


def test_an_honest_patch_is_scored_and_leads_only_after_a_confirmation(demo):
    status = paddock_json("status", FASTER)
    assert [(stage["stage"], stage["state"]) for stage in status["stages"]] == [(name, "passed") for name in STAGES]
    assert status["stages"][-1]["evidence"]["logit_gap"]["mean_logit_gap"] < 0.002
    assert status["score_low"] <= status["score"] <= status["score_high"]
    # How fast it is depends on the machine, so only the rule is tested.
    last = status["rounds"][-1]
    assert status["leader"] == (last["confirms"] == "demo-r1" and "takes the lead" in last["reason"])
    assert (last["id"] == "demo-r2") == ("to be confirmed" in status["rounds"][0]["reason"])


@pytest.mark.parametrize("patch_id", [FASTER, WRONG, DENIED])
def test_each_verdict_can_be_worked_out_again_from_its_evidence(demo, patch_id):
    assert paddock_json("verify", patch_id)["ok"]


def test_each_prompt_ends_with_a_random_opening_of_its_reply(demo):
    reference = demo.platform.objects.load(Reference, paddock_json("status", WRONG)["rounds"][-1]["reference"])
    assert len({question.prompt_tokens[-6:] for question in reference.stretches[-1].questions}) > 6
    assert len({question.prompt_tokens[-4:] for question in reference.stop_questions}) == 1


def test_a_patch_that_skips_a_layer_is_disqualified_by_the_logit_gap(demo):
    assert demo.rows[WRONG]["status"] == "disqualified"
    assert demo.rows[WRONG]["reason"].startswith("mean logit gap is")


def test_a_patch_to_a_denied_path_is_rejected(demo):
    assert demo.rows[DENIED]["status"] == "rejected" and "denied path" in demo.rows[DENIED]["reason"]


def test_no_engine_is_left_after_the_round(demo):
    assert demo.seen and not living(demo.seen) and not engines(demo.platform)


def test_the_score_can_be_worked_out_from_the_warehouse(demo):
    [row] = paddock_json(
        "sql",
        f"""WITH sides AS (
            SELECT attempt, concurrency, side, count(*) AS prompts, sum(e2e_ms) AS summed,
                list_sum(max(sent_ms + e2e_ms, 4)) AS last_ends, sum(e2e_ms) / sum(output_tokens) AS pace,
                bool_and(len(token_ids) = output_tokens AND len(token_ms) = output_tokens) AS whole
            FROM stress_requests WHERE submission_id = '{WRONG}' GROUP BY ALL
        ), loaded AS (
            SELECT s.*, max(greatest(1 - alone.pace / s.pace, 0)) OVER (PARTITION BY attempt, s.concurrency) AS share
            FROM sides s JOIN (FROM sides WHERE concurrency = 1) alone USING (attempt, side)
        )
        SELECT 1 - geomean((c.summed / b.summed) ^ (1 - b.share) * (c.last_ends / b.last_ends) ^ b.share) AS score,
            sum(b.prompts)::INT AS prompts, bool_and(b.whole AND c.whole) AS whole
        FROM loaded b JOIN loaded c USING (attempt, concurrency) WHERE b.side = 'baseline' AND c.side = 'candidate'
        """,
    )
    assert row == {"score": pytest.approx(demo.rows[WRONG]["score"]), "prompts": 8 + 48, "whole": True}
    published = paddock_json("sql", "from contest_leaderboard")
    assert published == paddock_json("leaderboard", "contest") == list(demo.rows.values())


def test_an_open_duckdb_session_neither_fails_nor_holds_up_the_round(demo):
    assert demo.reads
    with duckdb.connect(demo.platform.home.root / "warehouse.duckdb", read_only=True) as analyst:
        assert analyst.sql("SELECT count(*) FROM round_entries WHERE round_id = 'demo-r1'").fetchall() == [(2,)]


def test_running_a_settled_seat_again_starts_nothing_and_changes_nothing(demo):
    before, seating = paddock_json("status", WRONG), Seating(demo.platform, WRONG)
    launches = seating.launches()
    assert (seating.deploy(), seating.stress(), seating.judge().status) == (None, launches, "disqualified")
    assert paddock_json("status", WRONG) == before
