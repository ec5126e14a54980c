"""Made `released_home.tar.xz`: run it in a checkout of the release, with that file's path. Timings are scripted."""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from services.contest.campaigns import open_campaign, read_manifest
from services.platform import Platform

from dagster_project.definitions import defs
from dagster_project.direct import open_instance, work_off
from paddock import demo
from tests.sample_patches import DENIED, send
from tests.sample_votes import import_rows
from tests.scripted_rounds import Script

RUNS = [("intake", "demo-p1"), ("intake", "demo-p2"), ("open_round", "demo-r1"), ("seat", "demo-p1")]
RUNS += [("close_round", "demo-r1")]

with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patcher:
    patcher.setenv("PADDOCK_HOME", str(home := Path(folder, "home")))
    open_campaign(platform := Platform(), *read_manifest(demo.CAMPAIGN))
    script = Script(platform, patcher)
    script.enter(0.2), send(platform, DENIED)
    script.play("demo-r1", "demo-r2")
    import_rows(platform, "GPT 4,b,model_a", "GPT 4,b,model_b", "b,GPT 4,model_b")
    with open_instance(platform) as instance:
        for job, key in RUNS:
            instance.add_dynamic_partitions(defs.resolve_job_def(job).partitions_def.name, [key])
            defs.resolve_job_def(job).execute_in_process(instance=instance, partition_key=key)
    work_off(platform)
    shutil.rmtree(home / "registry")
    with tarfile.open(sys.argv[1], "x:xz") as archive:
        archive.add(home, "home")
