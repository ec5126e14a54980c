"""The profile `cuda`, short of CUDA: a script lists the GPUs, and plain files stand for their devices."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from paddock import demo
from paddock.adapters import gpus
from paddock.adapters.engines.launcher import NoPlace
from paddock.adapters.servers import USUAL
from paddock.domain.errors import PlatformFault, Refused
from paddock.services.comparing.sides import read_settings
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.devices import devices_of_model, devices_of_round
from paddock.services.platform import Platform
from tests import needs
from tests.servers.kubernetes import DEPLOY


def test_the_gpus_are_found_chosen_and_split_between_the_tracks(with_gpus):
    layout = with_gpus("arena_gpus = 2").layout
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
        ("[scoring]", '[timing]\nmode = "slices"\n[scoring]', 'cannot be "slices"'),
        ('profile = "cuda"', "", "need baseline.profile"),
    ],
)
def test_rules_that_a_gpu_cannot_keep_are_refused(tmp_path, old, new, cause):
    (file := tmp_path / "campaign.toml").write_text((DEPLOY / "campaign.toml").read_text().replace(old, new))
    with pytest.raises(Refused, match=cause):
        read_manifest(file, demo.CAMPAIGN.with_name("prompts.jsonl"))


def test_a_new_home_uses_the_gpus_and_says_so_and_an_older_one_keeps_the_cpu(home, tmp_path, request, caplog):
    assert Platform(older := replace(home, root=tmp_path / "older")).home.settings().profile == "cpu"
    request.getfixturevalue("with_gpus")()
    with caplog.at_level("INFO", "paddock"):
        assert Platform(new := replace(home, root=tmp_path / "new")).home.settings().profile == "cuda"
    assert "GPU" in caplog.text
    assert Platform(older).home.settings().profile == "cpu"
    (tmp_path / "nvidia-smi").unlink()
    assert Platform(new).home.settings().profile == "cuda"


def test_a_round_gets_every_card_that_holds_no_model_and_is_refused_what_it_could_never_get(with_gpus):
    platform = with_gpus()
    assert len(platform.layout.for_round(4, ())) == 4
    devices_of_model(platform, "arena/model", 20)
    with pytest.raises(NoPlace, match="needs 4 GPUs"):
        devices_of_round(platform, "cup-r1", 4)
    assert len(devices_of_round(platform, "cup-r1", 3)) == 3


@pytest.mark.parametrize(("visible", "cards"), [("3,1", [3, 1]), ("GPU-2", [2]), ("0,-1,2", [0]), ("1,9,2", [1])])
def test_only_the_visible_cards_are_used(with_gpus, monkeypatch, visible, cards):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.index for gpu in with_gpus().gpus] == cards


def test_another_programs_card_is_taken_last_and_no_engine_is_blamed_for_it(with_gpus, one_script):
    platform = with_gpus(mib=(81559,) * 2, used=(0,))
    assert devices_of_round(platform, "cup-r1", 1) == ("GPU-1",)
    with pytest.raises(PlatformFault, match=r"GPU 0 is in use: another program holds 79\.6 GiB"):
        platform.engines.start(replace(one_script(platform, sandboxed=False), devices=("GPU-0",)))


@pytest.mark.parametrize(("flags", "cards", "width"), [("-tp 4", 4, "4"), ("-dp 2 -tp 2", 4, "2"), ("-pp 2", 2, None)])
def test_each_kind_of_parallelism_gets_its_cards(tmp_path, flags, cards, width):
    settings = read_settings(flags, "--flags-a", USUAL, read_manifest(demo.CAMPAIGN)[0])
    (tmp_path / "config.json").write_text("{}")
    words = USUAL.arguments(settings, tmp_path, tmp_path / "socket", on_gpus=True)
    assert (settings.gpus, dict(pairwise(words)).get("--tensor-parallel-size")) == (cards, width)


def test_without_a_sandbox_each_start_has_the_same_home_and_a_bound_on_compilers(with_gpus, one_script):
    platform, seen = with_gpus(), []
    code = "import os\nprint(json.dumps([os.environ['HOME'], os.environ['MAX_JOBS']]))\nserve(1)"
    for _ in range(2):
        engine = platform.engines.start(replace(one_script(platform, code, sandboxed=False), devices=("GPU-0",)))
        seen.append(json.loads(engine.log()))
        platform.engines.reap(keep=())
    assert seen[0] == seen[1]
    assert 1 <= int(seen[0][1]) <= 16


def test_a_manifest_has_its_homes_profile_and_limits_and_traffic_for_its_gpus(with_gpus, tmp_path):
    with_gpus()
    (file := tmp_path / "campaign.toml").write_text(
        'name = "cup"\n[model]\nrepo = "distilbert/distilgpt2"\n[engine]\ngpus = 4\n'
    )
    manifest = read_manifest(file, demo.CAMPAIGN.with_name("prompts.jsonl"))[0]
    assert (manifest.baseline.profile, manifest.engine.memory_gib) == ("cuda", 256)
    assert manifest.timing.concurrency == (1, 32, 256)
