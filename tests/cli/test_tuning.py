"""`paddock tune` on real vLLM. benchmarks/tune.py holds it against a grid."""

import pytest

from paddock import query
from paddock.services.contest.campaigns import open_campaign, read_manifest
from tests import needs
from tests.command_line import paddock, paddock_json
from tests.sample_patches import small_campaign


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "Give a SIDE"),
        (("0.31.0", "--enter"), "Give a SIDE"),
        (("--campaign", "demo", "--lossy"), "Give a SIDE"),
        (("0.31.0", "--max-ttft-ms", "500", "--concurrency", "4"), "With limits"),
    ],
)
def test_options_that_do_not_go_together_are_named(home, words, cause):
    assert cause in paddock("tune", *words, expect=2).stderr


def test_what_it_cannot_search_is_refused_before_any_start(contest):
    assert "running server" in paddock("tune", "http://127.0.0.1:1", expect=1).stderr
    assert "has no [settings]" in paddock("tune", "--campaign", "demo", expect=1).stderr


@needs.sandbox
@pytest.mark.engine
@pytest.mark.long
def test_a_crash_is_a_result_and_the_start_is_then_kept_with_its_command(home, tmp_path):
    (space := tmp_path / "space.toml").write_text('[settings]\n"--max-num-seqs" = ["none"]')
    found = paddock_json("tune", "0.31.0", "--flags", "--max-num-seqs 4", "--space", space, "--concurrency", "2")
    assert (found["verdict"], found["reason"][:18]) == ("same", "Keep your settings")
    assert "--max-num-seqs 4" in found["command"]
    assert query("SELECT changes, outcome FROM tuning_trials").rows() == [("--max-num-seqs none", "crashed")]
    assert "crashed" in paddock("report", found["id"]).stdout


@needs.sandbox
@pytest.mark.engine
@pytest.mark.long
def test_a_campaigns_winning_settings_are_proved_audited_and_entered(platform, tmp_path):
    text = (file := small_campaign(tmp_path)).read_text().replace("concurrency = [1]", "concurrency = [16]")
    text = text.replace("prompts_per_round = 4\nmax_tokens = 6", "prompts_per_round = 32\nmax_tokens = 12")
    poor = 'flags = ["--enforce-eager", "--dtype", "float32", "--max-num-seqs", "1"]'
    # A batch has longer gaps between its tokens than one sequence has, which the usual ceiling forbids.
    text += f'{poor}\n[ceilings]\np99_itl_ratio = 100\n[settings]\n"--max-num-seqs" = [64]\n'
    file.write_text(text.replace("timeout_s = 15", "timeout_s = 300"))
    open_campaign(platform, *read_manifest(file))
    found = paddock_json("tune", "--campaign", "small", "--enter", "--budget", "60")
    assert (found["verdict"], found["entered"], found["trials"][0]["proof"]) == ("faster", "small-p1", "faster")
    assert "--max-num-seqs 64" in found["command"] and found["capacity"]["rate"] > 0
    assert {each["outcome"] for each in found["audit"]} == {"passed", "not checked"}
