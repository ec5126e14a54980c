import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from dagster_project.definitions import defs
from dagster_project.direct import open_instance, work_off
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import sha256
from paddock.services.contest.standings import patch_status
from tests.sample_patches import DENIED, FASTER, send

ROOT = Path(__file__).parents[2]


def run_intake(platform, patch_id, **options):
    with open_instance(platform) as instance:
        instance.add_dynamic_partitions("patches", [patch_id])
        return defs.resolve_job_def("intake").execute_in_process(instance=instance, partition_key=patch_id, **options)


def checks(result):
    return {check.check_name: check.passed for check in result.get_asset_check_evaluations()}


def materialised(result):
    return {event.asset_key.path[-1]: event.materialization for event in result.get_asset_materialization_events()}


def test_a_rejection_is_a_failed_check_in_a_run_that_succeeds(contest):
    result = run_intake(contest, send(contest, DENIED))
    assert result.success and materialised(result) == {}
    assert checks(result) == {"size": True, "hash": True, "format": True, "file_kinds": True, "paths": False}


def test_a_good_patch_passes_nine_checks_and_a_step_can_be_run_again_alone(contest):
    result = run_intake(contest, patch_id := send(contest, FASTER))
    before = patch_status(contest, patch_id)
    assert list(checks(result).values()) == [True] * 9
    assert materialised(result)["engine_image"].metadata["digest"].value == before.image_digest

    again = run_intake(contest, patch_id, asset_selection=[dg.AssetKey(["contest", "patched_source"])])

    assert list(materialised(again)) == ["patched_source"]
    assert patch_status(contest, patch_id) == before


def test_a_fault_of_the_platform_is_retried_and_then_reported_and_rejects_nobody(contest):
    patch_id = send(contest, FASTER)
    contest.objects.path(sha256(FASTER)).unlink()
    with pytest.raises(PlatformFault, match=f"intake {patch_id}: The stored patch is missing"):
        work_off(contest)
    status = patch_status(contest, patch_id)
    assert status.status == "pending" and "missing" in status.platform_fault


def test_the_steps_that_use_an_engine_are_in_the_pool():
    pooled = {node.key.path[-1] for node in defs.resolve_asset_graph().asset_nodes if node.pools == {"accelerator"}}
    assert pooled == {"baseline_engine", "deployed_engine", "stress_metrics", "verdict"} | {
        "model_weights",
        "latency_profile",
        "family_friendly_score",
        "judged_battles",
    }


def test_the_workspace_loads_beside_a_users_own_resources_folder(home, tmp_path):
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/__init__.py").write_text("raise SystemExit('shadowed')")
    command = [Path(sys.executable).with_name("dagster"), "definitions", "validate", "-w", ROOT / "workspace.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
