"""The command line against a portal, from a machine that has no home."""

import json
import socket

import httpx
import pytest

from paddock import demo
from paddock.cli import remote_backend
from paddock.services.keys import issue_key
from tests.command_line import eventually, in_background, paddock, paddock_json
from tests.sample_patches import FASTER, small_campaign


@pytest.fixture
def remote(contest, tmp_path, monkeypatch):
    rules = small_campaign(tmp_path)
    rules.write_text(rules.read_text().replace("concurrency = [1]", "concurrency = [1, 2]"))
    paddock("campaign", "create", rules)
    with in_background(output := tmp_path / "portal.out", "portal", "--port", 0, "--json") as portal:
        url = json.loads(eventually(lambda: output.read_text() or portal.poll()))["portal_url"]
        monkeypatch.setenv("PADDOCK_URL", url)
        monkeypatch.setenv("PADDOCK_KEY", issue_key(contest, "ada", "submitter")[1])
        monkeypatch.setenv("PADDOCK_HOME", str(tmp_path / "no-home"))
        yield url
    assert portal.returncode == 0 and not (tmp_path / "no-home").exists()


def test_a_patch_is_written_checked_signed_sent_followed_and_withdrawn(remote, script, tmp_path):
    paddock("campaign", "source", "demo", tmp_path / "vllm")
    assert (tmp_path / "vllm/vllm/version.py").exists()
    assert "Several campaigns are open" in paddock("check", demo.PATCHES[0], expect=1).stderr
    assert "denied path" in paddock("check", demo.PATCHES[2], "--campaign", "demo", expect=1).stdout
    address = paddock_json("hotkey", key := tmp_path / "key")["hotkey"]
    assert paddock_json("submit", demo.PATCHES[0], "--campaign", "demo", "--key", key)["hotkey"] == address

    with in_background(
        output := tmp_path / "wait.out", "submit", demo.PATCHES[0], "--campaign", "demo", "--wait"
    ) as waiting:
        script.enter(0.2, patch=FASTER)
        script.play("demo-r1", "demo-r2")
        assert waiting.wait(120) == 0

    assert "by ada): scored, and leads" in output.read_text() and paddock_json("verify", "demo-p1")["ok"]
    assert [row["leader"] for row in paddock_json("leaderboard", "contest", "demo")] == [True]
    assert "demo-p1 takes the lead" in paddock("campaign", "show", "demo").stdout
    assert paddock_json("cancel", "demo-p1")["status"] == "cancelled"


def test_a_model_is_sent_and_changed(remote, tmp_path):
    (file := tmp_path / "model.yaml").write_text('model_repo: a/b\nformatter: {response_template: ""}\n')
    assert paddock_json("submit", file)["id"] == "a-b_v1"
    assert paddock_json("status", "a-b_v1")["formatter"]["response_template"] == ""
    assert "only a model that is deployed" in paddock("deactivate", "a-b_v1", expect=1).stderr
    assert paddock_json("resubmit", "a-b_v1")["id"] == "a-b_v2"
    assert "no such battles yet" in paddock("leaderboard", "arena").stdout


def test_a_mistake_names_its_cause_and_no_command_falls_back_to_this_machine(remote, monkeypatch):
    for command in (["run"], ["campaign", "close", "demo"], ["keys", "list"]):
        assert "operator's machine only" in paddock(*command, expect=2).stderr
    assert "--url is empty" in paddock("--url", "", "status", "x", expect=2).stderr
    assert "Write it as in" in paddock("--url", "localhost", "status", "x", expect=1).stderr
    assert "did not answer as a Paddock portal" in paddock("--url", f"{remote}/other", "status", "x", expect=1).stderr
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert (
            "Cannot reach"
            in paddock("--url", f"http://127.0.0.1:{silent.getsockname()[1]}", "status", "x", expect=1).stderr
        )
    monkeypatch.setenv("PADDOCK_KEY", "wrong")
    assert "unknown or revoked" in paddock("status", "x", expect=1).stderr


def test_feedback_waits_out_a_rate_limit(monkeypatch):
    limited = httpx.Response(429, headers={"Retry-After": "3"}, json={"error": {"message": "Wait.", "field": None}})
    answers, waits = [limited, httpx.Response(200, json={"items": [], "total": 0, "offset": 0, "limit": 1})], []
    monkeypatch.setattr(httpx.Client, "request", lambda *_, **__: answers.pop(0))
    monkeypatch.setattr(remote_backend.time, "sleep", waits.append)
    with remote_backend.RemoteBackend("http://127.0.0.1") as portal:
        assert list(portal.feedback("a-b_v1")) == [] and waits == [3]


@pytest.mark.engine
@pytest.mark.benchmark
def test_a_trial_is_timed_and_judged_on_real_vllm_here_and_is_not_ranked(remote):
    result = paddock_json("try", demo.PATCHES[0], "--campaign", "small")
    assert (result["status"], result["leader"], result["rank"]) == ("scored", False, None)
    assert result["stages"][-1]["evidence"]["score"]["prompts"] == 4
    assert {each["name"]: each["outcome"] for each in result["audit"]}["temperature"] == "passed"
    assert [level["concurrency"] for level in result["levels"]] == [1, 2]
    assert paddock_json("leaderboard", "contest", "small") == []
    assert result["comparison"]["id"] == "try-1" and len(result["comparison"]["launches"][0]["lines"]) == 4
