import json
import subprocess

import pytest

from paddock import demo
from paddock.domain.frozen import sha256
from tests.command_line import paddock, paddock_json

FASTER, WRONG, DENIED = demo.PATCHES


def test_a_patch_written_in_the_checkout_passes_and_checking_stores_nothing(contest, tmp_path):
    paddock("campaign", "source", "demo", checkout := tmp_path / "my vllm")
    with (checkout / "vllm/logger.py").open("a") as file:
        file.write("_ADDED = 1\n")
    written = subprocess.run(["git", "diff", "HEAD"], cwd=checkout, capture_output=True, check=True).stdout
    (patch := tmp_path / "my.patch").write_bytes(written)
    report = paddock_json("check", patch, "--campaign", "demo")
    assert (report["ok"], report["stage"], report["patch_hash"]) == (True, "surface_ok", sha256(written))
    assert paddock_json("leaderboard", "contest") == [] and not contest.objects.path(sha256(written)).exists()


def test_a_failed_check_exits_1_with_the_cause(contest):
    assert "is a denied path" in paddock("check", DENIED, expect=1).stdout


def test_waiting_with_no_daemon_does_the_work(contest):
    status = paddock_json("submit", DENIED, "--as", "=Ada [bold]", "--wait", expect=1)
    assert (status["id"], status["status"], len(status["stages"])) == ("demo-p1", "rejected", 12)
    assert "=Ada [bold]" in paddock("leaderboard", "contest").stdout
    assert ",'=Ada [bold]," in paddock("sql", "from submissions", "--csv").stdout


def test_a_patch_can_be_withdrawn_and_a_campaign_closed(contest):
    patch_id = paddock_json("submit", FASTER)["id"]
    assert paddock_json("cancel", patch_id)["status"] == "cancelled"
    assert paddock_json("campaign", "close", "demo")["status"] == "closed"
    assert [run["job"] for run in paddock_json("run")["runs"]] == ["publish"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["status", "demo-p9"], 1, 'No submission has the id "demo-p9"'),
        (["submit", "missing.patch"], 1, "Cannot read missing.patch"),
        (["submit", FASTER, "--campaign", "other"], 1, "There are: demo"),
        (["sql", "select nothing"], 1, "nothing"),
        (["sql", "select 1", "--csv", "--json"], 2, "not both"),
        (["submit"], 2, "FILE"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(contest, arguments, code, message):
    result = paddock(*arguments, expect=code)
    assert message in result.stderr and result.stdout == ""


def test_a_command_in_the_wrong_folder_makes_no_home(home):
    assert "There is no Paddock home" in paddock("status", "demo-p1", expect=1).stderr
    assert not home.root.exists()


def test_the_doctor_names_what_is_missing(home, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    missing = {found["name"]: found["fix"] for found in paddock_json("doctor", expect=1)["findings"] if not found["ok"]}
    assert "apt install git" in missing["git"] and "apt install bubblewrap" in missing["sandbox"]


def test_a_trial_that_fails_a_gate_stores_nothing(contest):
    tried = paddock("try", DENIED, "--json", expect=1)
    assert json.loads(tried.stdout)["status"] == "rejected" and "alone in a copy of demo" in tried.stderr
    assert paddock_json("leaderboard", "contest") == []
