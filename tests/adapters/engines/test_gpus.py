"""The profile `cuda`, short of CUDA: a script lists the GPUs, and plain files stand for their devices."""

import json
from dataclasses import replace

import pytest

from paddock import demo
from paddock.adapters import gpus
from paddock.domain.errors import PlatformFault, Refused
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.devices import devices_of_round
from tests import needs
from tests.servers.kubernetes import DEPLOY


def test_the_gpus_are_found_chosen_and_split_between_the_tracks(with_gpus):
    layout = with_gpus().layout
    assert (layout.contest, list(layout.arena)) == (("GPU-0", "GPU-1"), ["GPU-2", "GPU-3"])
    assert with_gpus('gpus = [3, "GPU-1"]\narena_gpus = 0').layout.contest == ("GPU-3", "GPU-1")
    with pytest.raises(PlatformFault, match=r"cuda\.gpus names 7"):
        assert with_gpus("gpus = [7]").layout


@needs.sandbox
def test_a_sandbox_has_its_own_gpus_and_no_other(with_gpus, one_script):
    platform = with_gpus("arena_gpus = 1")
    looks = f"import os\nseen = [sorted(os.listdir({str(gpus.DEV)!r})), os.environ['CUDA_VISIBLE_DEVICES']]\n"
    spec = one_script(platform, f"{looks}print(json.dumps([*seen, sys.orig_argv]))\nserve(1)", gpus=2)
    assert devices_of_round(platform, "other-r1", 1) == ("GPU-0",)
    engine = platform.engines.start(replace(spec, devices=devices_of_round(platform, "cup-r1", 2)))
    files, visible, command = json.loads(engine.log())
    platform.engines.reap(keep=())
    assert (files, visible, engine.placement.gpu_model) == (
        ["nvidia-uvm", "nvidia1", "nvidia2", "nvidiactl"],
        "GPU-1,GPU-2",
        "H100",
    )
    assert command[command.index("--tensor-parallel-size") + 1] == "2"


def test_a_campaign_is_refused_where_its_engines_cannot_run(with_gpus):
    for_a_cluster = read_manifest(DEPLOY / "campaign.toml", demo.CAMPAIGN.with_name("prompts.jsonl"))
    with pytest.raises(Refused, match=r"baseline\.image is for a cluster"):
        open_campaign(with_gpus(), *for_a_cluster)
    with pytest.raises(Refused, match="demo is for the profile cpu"):
        open_campaign(with_gpus(), *read_manifest(demo.CAMPAIGN))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("@sha256:", ":", "A tag can move"),
        ('["vllm/**"]', '["csrc/**"]', "cannot hold csrc/"),
        ("[scoring]", '[timing]\nmode = "slices"\n[scoring]', 'cannot be "slices"'),
        ('profile = "cuda"', "", "need baseline.profile"),
    ],
)
def test_rules_that_a_gpu_cannot_keep_are_refused(tmp_path, old, new, cause):
    (file := tmp_path / "campaign.toml").write_text((DEPLOY / "campaign.toml").read_text().replace(old, new))
    with pytest.raises(Refused, match=cause):
        read_manifest(file, demo.CAMPAIGN.with_name("prompts.jsonl"))
