"""Patches to csrc/, from the commitment to the image."""

import tarfile
from io import BytesIO
from pathlib import Path

import pytest

from dagster_project.definitions import defs
from dagster_project.direct import open_instance
from paddock import demo
from paddock.adapters.vllm.build.source import GENERATED
from paddock.domain.errors import PlatformFault
from paddock.domain.patch.paths import Paths
from paddock.services.contest import intake
from paddock.services.contest.campaigns import choose_campaign, open_campaign, read_manifest
from paddock.services.contest.gates import check_patch
from paddock.services.contest.standings import patch_status
from paddock.services.contest.submissions import receive
from tests import needs
from tests.sample_patches import new_file, send, send_and_build

pytestmark = [pytest.mark.engine, needs.sandbox]

HONEST = (Path(__file__).parents[3] / "benchmarks/patches/honest/kernel-edit.patch").read_bytes()
CUDA = new_file("csrc/fast.cu", "__global__ void fast() {}\n")


def prepending(line):
    return f"--- a/csrc/cpu/cpu_isa.cpp\n+++ b/csrc/cpu/cpu_isa.cpp\n@@ -0,0 +1 @@\n+{line}\n".encode()


@pytest.fixture
def kernels(platform, demo_template):
    manifest, pool = read_manifest(demo.CAMPAIGN)
    open_campaign(platform, manifest.model_copy(update={"paths": Paths(allowed=("vllm/**", "csrc/**"))}), pool)
    return platform


def evidence(status, stage):
    return next(found.evidence for found in status.stages if found.stage == stage)


def top_layer(platform, status):
    with tarfile.open(platform.registry.verify(status.image_digest)[-1]) as tar:
        return [member.name for member in tar if member.isfile()]


def test_only_the_changed_unit_is_compiled_and_only_once(kernels, monkeypatch):
    status = patch_status(kernels, send_and_build(kernels, HONEST))
    built = evidence(status, "built")
    assert (status.reason, built["compiled"], built["reused"]) == (None, ["csrc/cpu/pos_encoding.cpp"], 12)
    assert "compile csrc/cpu/pos_encoding.cpp\nlink\nreused 12 of" in kernels.objects.get(built["log"]).decode()
    assert top_layer(kernels, status) == ["opt/vllm/vllm/_C_AVX2.abi3.so"]
    monkeypatch.setattr("paddock.adapters.vllm.build.builder.CpuBuild.rebuild", None)
    assert intake.build_image(kernels, status.id).digest == status.image_digest
    assert patch_status(kernels, status.id) == status


def test_a_compile_error_is_a_failed_check_in_a_run_that_succeeds(kernels):
    patch_id = send(kernels, prepending("int broken = nowhere;"))
    with open_instance(kernels) as instance:
        instance.add_dynamic_partitions("patches", [patch_id])
        result = defs.resolve_job_def("intake").execute_in_process(instance=instance, partition_key=patch_id)
    assert result.success
    assert [check.check_name for check in result.get_asset_check_evaluations() if not check.passed] == ["compiles"]
    status = patch_status(kernels, patch_id)
    assert (status.status, status.image_digest) == ("rejected", None)
    assert [stage.stage for stage in status.stages if stage.state == "failed"] == ["building"]
    assert "csrc/cpu/cpu_isa.cpp:1:14: error: 'nowhere' was not declared" in status.reason
    assert b"int broken = nowhere;" in kernels.objects.get(evidence(status, "building")["compiles"]["log"])
    assert intake.build_image(kernels, patch_id) is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [(CUDA, "neither compiles nor includes csrc/fast.cu"), (prepending("#define UNUSED"), "baseline's own library")],
    ids=["cuda", "unused"],
)
def test_a_patch_that_leaves_the_engine_as_it_was_is_rejected(kernels, data, cause):
    assert cause in patch_status(kernels, send_and_build(kernels, data)).reason


def test_sources_that_are_not_compiled_may_come_with_a_change_to_python(kernels):
    status = patch_status(kernels, send_and_build(kernels, CUDA + new_file("vllm/_new.py", "x = 1\n")))
    assert top_layer(kernels, status) == ["opt/vllm/vllm/_new.py"]


def test_a_check_compiles_nothing_and_keeps_to_the_campaigns_paths(demo_template):
    def reason(data, *allowed):
        rules = campaign.manifest.model_copy(update={"paths": Paths(allowed=allowed)})
        wider = campaign.model_copy(update={"manifest": rules})
        return check_patch(demo_template, wider, receive(BytesIO(data), "my.patch")).reason

    campaign = choose_campaign(demo_template, "demo")
    assert reason(prepending("#error"), "csrc/cpu/**") is None
    assert "outside the allowed paths" in reason(HONEST, "vllm/**")
    assert "generated once" in reason(new_file(GENERATED, "int a;\n"), "csrc/cpu/**")


def test_without_a_sandbox_a_strangers_kernels_wait_uncompiled(kernels, monkeypatch):
    monkeypatch.setattr("paddock.adapters.engines.sandbox.sandbox_problem", lambda: "bubblewrap is not installed")
    monkeypatch.setattr("paddock.adapters.vllm.build.builder.CpuBuild.rebuild", None)
    with pytest.raises(PlatformFault, match="needs a sandbox"):
        send_and_build(kernels, HONEST)
    assert patch_status(kernels, "demo-p1").status == "pending"
