import json
import socket

import httpx
import pytest

from services.contest.standings import patch_status
from tests import needs
from tests.command_line import eventually, in_background, living, paddock, paddock_json, processes_of
from tests.sample_patches import DENIED, FAULTY_ENGINE, runs_at_start, small_campaign


@pytest.mark.engine
@needs.sandbox
def test_with_paddock_up_patches_reach_their_verdicts_unattended(contest, tmp_path):
    paddock("campaign", "create", small_campaign(tmp_path))
    (hangs := tmp_path / "hangs.patch").write_bytes(runs_at_start(contest, f"{FAULTY_ENGINE}\nserve(2)"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    with in_background(output := tmp_path / "up.out", "up", "--dagster-port", port, "--json") as up:
        url = json.loads(eventually(lambda: output.read_text() or up.poll()))["dagster_url"]
        assert "running already" in paddock("up", expect=1).stderr
        (contest.objects.inbox / "small").mkdir()
        (contest.objects.inbox / "small/denied.patch").write_bytes(DENIED)
        eventually(lambda: "verified failed" in output.with_suffix(".err").read_text())
        hung = paddock_json("submit", hangs, "--campaign", "small", "--wait", expect=1)
        query = "{ runsOrError { ... on Runs { results { jobName status } } } }"
        runs = httpx.post(f"{url}/graphql", json={"query": query}, trust_env=False, timeout=60).json()
        started = processes_of(contest.home)

    assert patch_status(contest, "small-p1").status == "rejected"
    assert hung["status"] == "disqualified" and "no whole reply within 15 s, in 2 launches" in hung["reason"]
    assert hung["log_tail"].endswith("stuck in a loop")
    ended = {run["jobName"] for run in runs["data"]["runsOrError"]["results"] if run["status"] == "SUCCESS"}
    assert ended >= {"intake", "open_round", "seat"}
    assert up.returncode == 0 and started and not living(started)


def test_a_port_that_is_taken_is_named(platform):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} cannot be used" in paddock("up", "--dagster-port", port, expect=1).stderr
