"""What a round on GPUs does: it brackets its candidate, and has many prompts."""

import json

import pytest

from dagster_project.direct import work_off
from paddock.domain.contest.measurements import Question, Reference
from paddock.services.contest import engines
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.standings import patch_status
from paddock.services.contest.timing import Rig
from paddock.services.contest.verification import verify
from tests import needs
from tests.sample_models import GPT2
from tests.sample_patches import new_file, send

pytestmark = needs.sandbox


def test_a_bracketed_candidate_is_deployed_once_and_then_timed(contest, campaign, one_script, monkeypatch):
    launched = []

    def start(owner):
        if not contest.engines.running(owner, 0):
            assert not contest.engines.every()
            launched.append(owner.partition("/")[2])
        return contest.engines.start(one_script(contest, owner=owner))

    monkeypatch.setattr(engines, "start_baseline", lambda *_: start("demo-r1/baseline"))
    monkeypatch.setattr(engines, "start_candidate", lambda _, campaign, owner, *more: start(owner))
    questions = [Question(line=1, prompt_tokens=(9,), truncated=False, reply_tokens=(7, 7))] * 6
    asked = Reference(questions=questions, stop_questions=(), warm_up_tokens=(9,), vocab_size=10, mode="bracketed")

    # Each step has a rig of its own.
    deployed = [Rig(contest, campaign, "demo-r1", None, asked).deploy(range(6)) for _ in range(2)]
    assert deployed[0].is_ready and launched == ["baseline", "unchanged"]
    launch = Rig(contest, campaign, "demo-r1", None, asked).launch(1, range(6))

    contest.engines.reap(keep=())
    assert launched == ["baseline", "unchanged", "baseline"]
    assert [pair.baseline.token_ids + pair.baseline_after.token_ids for pair in launch.pairs] == [(7,) * 4] * 6


@pytest.mark.engine
@pytest.mark.benchmark
def test_a_real_bracketed_round_of_more_prompts_than_vllm_takes_at_once_settles(platform, tmp_path):
    (tmp_path / "prompts.jsonl").write_text("".join(json.dumps({"prompt": f"Room {n}"}) + "\n" for n in range(2400)))
    (rules := tmp_path / "wide.toml").write_text(
        f'name = "demo"\n[model]\nrepo = "{GPT2}"\n[scoring]\nmargin = 0.99\n'
        '[timing]\nconcurrency = [1, 64, 128]\nmode = "bracketed"\nmax_drift = 100\n'
        '[workload]\nfile = "prompts.jsonl"\nprompts_per_round = 1158\nmax_tokens = 2\nopening_tokens = 1\n'
        "[ceilings]\np99_ttft_ms = 60000\np99_itl_ms = 60000\n"
    )
    open_campaign(platform, *read_manifest(rules))
    patch_id = send(platform, new_file("vllm/_new.py", "x = 1\n"))

    work_off(platform)

    status = patch_status(platform, patch_id)
    assert (status.status, [level.concurrency for level in status.levels]) == ("scored", [1, 64, 128])
    assert verify(platform, patch_id).ok
