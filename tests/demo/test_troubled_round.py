"""A round on real vLLM that is interrupted twice. Its first patch crashes, and its baseline is killed in the next."""

import signal
from types import SimpleNamespace

import pytest

from paddock.adapters import processes
from paddock.adapters.home import Home
from paddock.adapters.ledger import leases
from paddock.services.platform import Platform
from tests import needs
from tests.command_line import eventually, in_background, living, paddock, paddock_json, processes_of
from tests.sample_patches import new_file, runs_at_start, send, small_campaign

pytestmark = [pytest.mark.engine, needs.sandbox]

CRASHES, SECOND, THIRD = (f"demo-p{number}" for number in range(1, 4))


def engines(platform):
    with platform.ledger.read() as db:
        return {lease.owner: lease for lease in leases.every(db)}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("troubled")
    with pytest.MonkeyPatch.context() as patcher:
        for name, value in Home(folder / "home", cache).environment().items():
            patcher.setenv(name, value)
        paddock("campaign", "create", small_campaign(folder, "demo"))
        platform, interrupted = Platform(), {}
        send(platform, runs_at_start(platform, "raise RuntimeError('my kernel is broken')"))
        for number in range(2):
            send(platform, new_file("vllm/_new.py", f"x = {number}\n"))
        for ending in (signal.SIGINT, signal.SIGTERM):
            with in_background(folder / "cut.out", "run") as process:
                started = eventually(lambda: len(found := processes_of(platform.home)) > 2 and found)
                process.send_signal(ending)
                code = process.wait(120)
            interrupted[ending] = (code, living(started), engines(platform), (folder / "cut.err").read_text())
        with in_background(folder / "run.out", "run"):
            eventually(lambda: (lease := engines(platform).get(f"demo-r1/{SECOND}")) and lease.start_seconds)
            eventually(lambda: "Timing" in (folder / "run.err").read_text())
            for process in processes.find(engines(platform)["demo-r1/baseline"].keeper).children():
                process.kill()
            eventually(lambda: "demo-r2/baseline" in engines(platform))
        yield SimpleNamespace(interrupted=interrupted)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_round_leaves_no_engine_and_goes_on_later(troubled, ending):
    code, alive, held, errors = troubled.interrupted[ending]
    assert (code, alive, held) == (130, [], {})
    assert "Traceback" not in errors
    assert [round_["id"] for round_ in paddock_json("status", CRASHES)["rounds"]] == ["demo-r1"]


def test_a_patch_that_crashes_is_disqualified_with_the_end_of_its_log(troubled):
    shown = paddock("status", CRASHES).stdout
    assert "disqualified, 11 of 12 stages" in shown and "RuntimeError: my kernel is broken" in shown
    assert paddock_json("verify", CRASHES)["ok"]


def test_a_round_whose_baseline_dies_is_void_and_its_seats_move_on(troubled):
    void, following = paddock_json("campaign", "show", "demo")["rounds"]
    assert void["void"] and "its baseline failed" in void["reason"]
    assert [seat["status"] for seat in void["seats"]] == ["disqualified", "void", "void"]
    assert [seat["submission_id"] for seat in following["seats"]] == [SECOND, THIRD]
