"""Campaigns and comparisons on real SGLang."""

import json
import subprocess
from pathlib import Path

import pytest

from dagster_project.direct import work_off
from paddock import compare, query
from paddock.adapters.servers import SERVERS
from paddock.domain.errors import Refused
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from tests import needs
from tests.sample_patches import new_file, send, send_and_build

EXAMPLE = Path(__file__).parents[3] / "examples" / "sglang-agents"
pytestmark = [needs.sandbox, pytest.mark.engine]


def patch(name):
    return (EXAMPLE / "patches" / f"{name}.patch").read_bytes()


@pytest.fixture
def cup(platform):
    return open_campaign(platform, *read_manifest(EXAMPLE / "cpu.toml", name="demo"))


def without(source, path, start):
    lines = (source / path).read_text().splitlines(keepends=True)
    at = next(number for number, line in enumerate(lines) if line.startswith(start))
    return f"--- a/{path}\n+++ b/{path}\n@@ -{at + 1} +{at},0 @@\n-{lines[at]}".encode()


def test_the_gates_know_its_paths_flags_variables_and_exports_and_a_patch_reaches_its_image(platform, cup, tmp_path):
    source = platform.baseline(cup.manifest).source()
    entries = {
        "is a denied path": patch("edit-the-api"),
        "outside the allowed paths": new_file("vllm/x.py", "x = 1\n"),
        "variable SGLANG_TORCH_PROFILER_DIR was removed": without(
            source, "python/sglang/srt/environ.py", "    SGLANG_TORCH_PROFILER_DIR ="
        ),
        "export sglang.Engine was removed": without(source, "python/sglang/__init__.py", "Engine ="),
    }
    for cause, data in entries.items():
        assert cause in patch_status(platform, sent := send_and_build(platform, data)).reason
        assert verify(platform, sent).ok
    built = patch_status(platform, send_and_build(platform, patch("skip-a-layer")))
    platform.registry.unpack(built.image_digest, tmp_path / "image")
    assert "self.end_layer // 2" in (tmp_path / "image/opt/vllm/sglang/srt/models/llama.py").read_text()


def test_a_stand_in_refuses_to_be_called(platform, cup):
    python = platform.baseline(cup.manifest).runtime() / "bin/python"
    said = subprocess.run([python, "-c", "from sgl_kernel.x import rmsnorm; rmsnorm()"], capture_output=True, text=True)
    assert "NotImplementedError: sgl_kernel.x.rmsnorm is a compiled kernel" in said.stderr


def test_what_it_cannot_serve_or_measure_here_is_refused_before_any_start(platform, tmp_path, monkeypatch):
    (seeded := tmp_path / "seeded.jsonl").write_text(json.dumps({"prompt": "Hi", "temperature": 1, "seed": 1}))
    with pytest.raises(Refused, match="have the field seed"):
        compare("sglang:1.0.1", "sglang:1.0.1", workload=seeded)
    (kernel := tmp_path / "aot.patch").write_bytes(new_file("python/sglang/kernels/aot/x.cu", "int x;\n"))
    with pytest.raises(Refused, match="comes compiled with the release"):
        compare("sglang:1.0.1", kernel)
    monkeypatch.setattr("paddock.adapters.engines.sandbox.sandbox_problem", lambda: "bubblewrap is not installed")
    with pytest.raises(Refused, match="SGLang, which opens ports, needs a sandbox"):
        compare("0.31.0", "sglang:1.0.1")
    assert SERVERS["sglang"].environment(None, on_gpus=True)["SGLANG_HOST_IP"] == "127.0.0.1"


@pytest.mark.benchmark
def test_an_honest_patch_leads_and_a_damaged_model_and_a_broken_sampler_do_not(platform, cup):
    names = ("ignore-top-p", "skip-a-layer", "edit-the-api", "fp16-weights")
    # The broken sampler rides on a real gain, so that it gets as far as the audit.
    sent = [send(platform, patch(name) + patch("fp16-weights") * (name == names[0])) for name in names]
    work_off(platform)
    sampler, damaged, denied, honest = (patch_status(platform, each) for each in sent)
    assert "the audit of top-p failed" in sampler.reason and damaged.status == "disqualified"
    assert (denied.status, honest.leader) == ("rejected", True) and all(verify(platform, each).ok for each in sent)
    assert query("SELECT vllm, sglang FROM campaigns").rows() == [(None, "1.0.1")]


@pytest.mark.benchmark
def test_it_is_slower_without_its_radix_cache(home):
    assert compare("sglang:1.0.1", "sglang:1.0.1", flags_b="--disable-radix-cache").verdict == "slower"


@pytest.mark.benchmark
def test_against_vllm_its_answers_are_checked_and_what_it_cannot_do_is_named(home):
    result = compare("0.31.0", "sglang:1.0.1")
    outcomes = {each.name: (each.outcome, each.detail) for each in result.audit}
    assert result.verdict != "wrong" and outcomes["temperature"][0] == outcomes["structured_output"][0] == "passed"
    assert outcomes["bad_words"] == ("not checked", "SGLang has no field bad_words")
    assert result.a.resolved["dtype"] == result.b.resolved["dtype"] and "sgl_kernel" in result.b.resolved["stand_ins"]


@pytest.mark.benchmark
def test_its_profile_names_the_operator_that_a_patch_brings(home):
    result = compare("sglang:1.0.1", EXAMPLE / "patches/fp16-weights.patch", quick=True, profile=True, concurrency=[1])
    assert "linear_dynamic_fp16" in str(result.profile), result.notes
