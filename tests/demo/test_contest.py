"""`paddock demo` on real vLLM, with a patch that crashes in the first seat, and a baseline killed in the second."""

import json
import signal
import time
from types import SimpleNamespace

import duckdb
import pytest

from paddock.adapters import processes
from paddock.adapters.home import Home
from paddock.adapters.ledger import leases
from paddock.domain.contest.measurements import Reference
from paddock.domain.contest.stages import STAGES
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform
from tests import needs
from tests.command_line import eventually, in_background, living, paddock, paddock_json, processes_of
from tests.sample_patches import runs_at_start, send

pytestmark = [pytest.mark.engine, needs.sandbox]

CRASHES, FASTER, WRONG, DENIED = (f"demo-p{number}" for number in range(1, 5))


def engines(platform):
    with platform.ledger.read() as db:
        return leases.every(db)


def kill_the_baseline(platform):
    [lease] = (lease for lease in engines(platform) if lease.owner == "demo-r1/baseline")
    for process in processes.find(lease.keeper).children():
        process.kill()


@pytest.fixture(scope="module")
def demo(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patcher:
        for name, value in Home(folder / "home", cache).environment().items():
            patcher.setenv(name, value)
        paddock("campaign", "create", "demo")
        platform, seen, interrupted, reads = Platform(), set(), {}, []
        send(platform, runs_at_start(platform, "raise RuntimeError('my kernel is broken')"))
        for ending in (signal.SIGINT, signal.SIGTERM):
            with in_background(folder / "cut.out", "demo") as process:
                started = eventually(lambda: len(found := processes_of(platform.home)) > 2 and found)
                process.send_signal(ending)
                code = process.wait(120)
            interrupted[ending] = (code, living(started), engines(platform), (folder / "cut.err").read_text())
        # This reader stays open throughout, as an analyst's session would.
        analyst = duckdb.connect(platform.home.root / "warehouse.duckdb", read_only=True)
        with analyst, in_background(folder / "demo.out", "demo", "--json") as process:
            eventually(
                lambda: f"demo-r1/{FASTER}" in {lease.owner for lease in engines(platform) if lease.start_seconds}
            )
            eventually(lambda: "Timing" in (folder / "demo.err").read_text())
            kill_the_baseline(platform)
            while process.poll() is None:
                if len(engines(platform)) == 2:
                    seen |= processes_of(platform.home)
                    reads.append(analyst.sql("SELECT count(*) FROM contest_leaderboard").fetchall())
                time.sleep(5)
        assert process.returncode == 0, (folder / "demo.err").read_text()
        rows = {row["submission_id"]: row for row in json.loads((folder / "demo.out").read_text())["leaderboard"]}
        yield SimpleNamespace(platform=platform, rows=rows, seen=seen, interrupted=interrupted, reads=reads)


def test_an_honest_patch_is_scored_and_leads_only_after_a_confirmation(demo):
    status = paddock_json("status", FASTER)
    assert [(stage["stage"], stage["state"]) for stage in status["stages"]] == [(name, "passed") for name in STAGES]
    assert status["stages"][-1]["evidence"]["logit_gap"]["mean_logit_gap"] < 0.002
    assert status["score_low"] <= status["score"] <= status["score_high"]
    # How fast it is depends on the machine, so only the rule is tested.
    last = status["rounds"][-1]
    assert status["leader"] == (last["confirms"] == "demo-r2" and "takes the lead" in last["reason"])
    assert (last["id"] == "demo-r3") == ("to be confirmed" in status["rounds"][1]["reason"])


@pytest.mark.parametrize("patch_id", [CRASHES, FASTER, WRONG, DENIED])
def test_each_verdict_can_be_worked_out_again_from_its_evidence(demo, patch_id):
    assert paddock_json("verify", patch_id)["ok"]


def test_a_round_whose_baseline_dies_is_void_and_its_seats_move_on(demo):
    void, following, *_ = paddock_json("campaign", "show", "demo")["rounds"]
    assert void["void"] and "its baseline failed" in void["reason"]
    assert [seat["status"] for seat in void["seats"]] == ["disqualified", "void", "void"]
    assert [seat["submission_id"] for seat in following["seats"]] == [FASTER, WRONG]


def test_each_prompt_ends_with_a_random_opening_of_its_reply(demo):
    reference = demo.platform.objects.load(Reference, paddock_json("status", WRONG)["rounds"][-1]["reference"])
    assert len({question.prompt_tokens[-6:] for question in reference.questions}) > 6
    assert len({question.prompt_tokens[-4:] for question in reference.stop_questions}) == 1


def test_a_patch_that_skips_a_layer_is_disqualified_by_the_logit_gap(demo):
    assert demo.rows[WRONG]["status"] == "disqualified"
    assert demo.rows[WRONG]["reason"].startswith("mean logit gap is")


def test_a_patch_to_a_denied_path_is_rejected(demo):
    assert demo.rows[DENIED]["status"] == "rejected" and "denied path" in demo.rows[DENIED]["reason"]


def test_a_patch_that_crashes_is_disqualified_with_the_end_of_its_log(demo):
    shown = paddock("status", CRASHES).stdout
    assert "disqualified, 11 of 12 stages" in shown and "RuntimeError: my kernel is broken" in shown


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_round_leaves_no_engine_and_goes_on_later(demo, ending):
    code, alive, held, errors = demo.interrupted[ending]
    assert (code, alive, held) == (130, [], [])
    assert "Traceback" not in errors
    assert demo.rows[CRASHES]["round_id"] == "demo-r1"


def test_no_engine_is_left_after_the_round(demo):
    assert demo.seen and not living(demo.seen) and not engines(demo.platform)


def test_the_score_can_be_worked_out_from_the_warehouse(demo):
    [row] = paddock_json(
        "sql",
        f"""SELECT median((b.e2e_ms - c.e2e_ms) / b.e2e_ms) AS score, count(*) AS prompts,
            countif(c.went_first) AS first,
            bool_and(len(c.token_ids) = b.output_tokens AND len(c.token_ms) = b.output_tokens) AS whole
        FROM stress_requests b JOIN stress_requests c USING (submission_id, round_id, attempt, position)
        WHERE b.side = 'baseline' AND c.side = 'candidate' AND submission_id = '{WRONG}' AND attempt = 1""",
    )
    prompts = 6 if demo.rows[WRONG]["stopped_early"] else 12
    assert row == {
        "score": pytest.approx(demo.rows[WRONG]["score"]),
        "prompts": prompts,
        "first": prompts / 2,
        "whole": True,
    }
    published = paddock_json("sql", "from contest_leaderboard")
    assert published == paddock_json("leaderboard", "contest") == list(demo.rows.values())


def test_an_open_duckdb_session_neither_fails_nor_holds_up_the_round(demo):
    assert demo.reads
    with duckdb.connect(demo.platform.home.root / "warehouse.duckdb", read_only=True) as analyst:
        assert analyst.sql("SELECT count(*) FROM round_entries WHERE round_id = 'demo-r2'").fetchall() == [(2,)]


def test_running_a_settled_seat_again_starts_nothing_and_changes_nothing(demo):
    before, seating = paddock_json("status", WRONG), Seating(demo.platform, WRONG)
    launches = seating.launches()
    assert (seating.deploy(), seating.stress(), seating.judge().status) == (None, launches, "disqualified")
    assert paddock_json("status", WRONG) == before
