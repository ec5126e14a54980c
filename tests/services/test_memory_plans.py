"""Real models on real cards, short of CUDA: a script lists the GPUs."""

import pytest

from paddock import demo
from paddock.adapters.engines.launcher import NoPlace
from paddock.adapters.engines.server import flag_number
from paddock.adapters.hub import Weights
from paddock.adapters.ledger import reservations
from paddock.adapters.servers import USUAL
from paddock.adapters.weights.origin import FolderOrigin
from paddock.adapters.weights.store import WeightStore
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.services.arena.engines import limits, limits_for_admission, survey_model
from paddock.services.arena.weights import fetch_weights, plan_submission
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.engines import engine_spec
from paddock.services.contest.memory import require_fit
from paddock.services.devices import devices_of_model
from tests import real_models
from tests.command_line import paddock, paddock_json
from tests.sample_models import CHAT_MODEL, enter, open_arena

# As nvidia-smi gives them, in MiB.
L4, L40S, A100, H100 = 23034, 46068, 81920, 81559
MISTRAL, QWEN_MOE, REWARD = "Mistral-Small-24B-Instruct-2501", "Qwen3-235B-A22B", "Skywork-Reward-Llama-3.1-8B-v0.2"
QWEN, LLAMA, HYBRID = "Qwen2.5-7B", "Llama-3.3-70B-Instruct", "Nemotron-3-Nano-30B-A3B"
GEMMA, LARGE_GEMMA = "gemma-3-4b-it", "gemma-3-27b-it"


@pytest.fixture
def saved(tmp_path):
    return lambda name: str(tmp_path / name if (tmp_path / name).exists() else real_models.save(name, tmp_path))


@pytest.fixture
def rules(saved, tmp_path, monkeypatch):
    """Makes the manifest of a campaign on GPUs, whose model the platform finds as if on the hub."""
    monkeypatch.setattr(WeightStore, "_on_the_hub", lambda _, hub, repo, commit: FolderOrigin(tmp_path / repo))

    def make(platform, name, **engine):
        saved(name)
        platform.weights = WeightStore(tmp_path / "cache", platform.objects)
        manifest = read_manifest(demo.CAMPAIGN)[0]
        return manifest.but(
            baseline=manifest.baseline.but(profile="cuda"),
            model=manifest.model.but(repo=name),
            engine=USUAL.usual("cuda").but(**{"max_model_len": 8192, **engine}),
        )

    return make


def gpu_share(spec):
    return flag_number(spec.settings, *spec.server.flags.gpu_share)


def baseline_spec(platform, manifest, round_id="cup-r1"):
    campaign = Campaign.model_construct(manifest=manifest, baseline_image="image")
    return engine_spec(platform, campaign, f"{round_id}/baseline", "image", None)


@pytest.mark.parametrize(
    ("name", "parameters", "kv_kib_per_token"),
    [
        (MISTRAL, 23_572_403_200, 160),
        (QWEN_MOE, 235_093_634_560, 188),
        (QWEN, 7_615_616_512, 56),
        (LLAMA, 70_553_706_496, 320),
        (GEMMA, 4_300_079_472, 136),
        (HYBRID, 31_577_937_344, 6),
    ],
)
def test_a_footprint_has_the_published_size(platform, saved, name, parameters, kv_kib_per_token):
    model = survey_model(platform, saved(name), "main").checkpoint.footprint
    assert (model.floats, 2 * model.kv_layers * model.kv_width) == (parameters, kv_kib_per_token * 1024)


@pytest.mark.parametrize(
    ("name", "scheme", "cards", "gpus", "weights_gib"),
    [
        (MISTRAL, "w4a16", [L40S], 1, 13.2),
        (MISTRAL, None, [A100], 1, 43.9),
        (QWEN_MOE, "w4a16", [H100] * 4, 2, 57.3),
        (REWARD, None, [L4], 1, 14.0),
        (QWEN, None, [L4], 1, 14.2),
        (QWEN, None, [H100], 1, 14.2),
        (LLAMA, None, [H100] * 4, 4, 32.9),
        (GEMMA, None, [L4], 1, 8.0),
        (HYBRID, None, [H100], 1, 58.8),
    ],
)
def test_the_arena_places_a_model(with_gpus, saved, name, scheme, cards, gpus, weights_gib):
    platform = with_gpus(f"arena_gpus = {len(cards) if len(cards) > 1 else 0}", cards)
    plan = plan_submission(platform, ModelSubmission(model_repo=saved(name), quantization=scheme))
    assert (plan.gpus, round(plan.weights_gib, 1)) == (gpus, weights_gib) and plan.contexts >= 4
    assert len(devices_of_model(platform, "arena/it", plan.total_gib, plan.gpus)) == gpus


def test_best_of_eight_has_room_for_its_reward_model_or_says_what_it_lacks(with_gpus, saved):
    surveys = [survey_model(on_an_l40s := with_gpus("", [L40S]), saved(name), "main") for name in (MISTRAL, REWARD)]
    both = [surveys[0].quantized().but(digest="writer"), surveys[1].quantized().but(digest="picker")]
    assert limits(on_an_l40s).never_holds(both) is None
    both[1] = surveys[1].checkpoint
    assert limits(on_an_l40s).never_holds(both).endswith("it needs 40.3 GiB, and the arena has 38.5.")


@pytest.mark.parametrize(
    ("name", "cards", "cause"),
    [
        (MISTRAL, [L40S], r"of 38\.5 on one GPU \(weights 43\.9, .* 8\.\d GiB too much"),
        (QWEN_MOE, [H100] * 4, "4 GPUs"),
    ],
)
def test_a_model_that_can_never_fit_is_refused_with_what_it_lacks(with_gpus, saved, name, cards, cause):
    platform = with_gpus(f"arena_gpus = {len(cards)}", cards)
    with pytest.raises(Refused, match=cause):
        plan_submission(platform, ModelSubmission(model_repo=saved(name)))


@pytest.mark.parametrize(
    ("name", "cards", "engine"),
    [
        (MISTRAL, [A100], {}),
        (QWEN, [L4], {}),
        (LLAMA, [H100] * 4, {"gpus": 4, "max_model_len": 131_072}),
        (LARGE_GEMMA, [H100], {"max_model_len": 32_768}),
        (MISTRAL, [L40S], {"flags": ("--quantization=fp8",)}),
    ],
)
def test_a_round_has_whole_gpus_where_the_arena_is_empty(with_gpus, rules, name, cards, engine):
    manifest = rules(platform := with_gpus("arena_gpus = 0", cards), name, **engine)
    assert require_fit(platform, manifest).gpus == len(cards)
    assert gpu_share(spec := baseline_spec(platform, manifest)) is None
    assert "--max-num-seqs" not in spec.settings.flags


@pytest.mark.parametrize(
    ("name", "cards", "engine", "cause"),
    [
        (LLAMA, [H100], {}, r"on one GPU \(weights 131\.4"),
        (QWEN, [H100] * 8, {"gpus": 8}, "28 attention heads and 4 key-value heads cannot be split over 8 GPUs"),
        (QWEN, [L4], {"max_model_len": 131_072}, r"cache 7\.0 for 1 x 131,072 tokens"),
        (QWEN, [L4], {"flags": ("--dtype", "float32")}, r"weights 28\.4"),
        (MISTRAL, [A100], {"flags": ("--gpu_memory_utilization", "0.5")}, r"of 40\.0 on one GPU"),
    ],
)
def test_a_campaign_that_can_never_fit_is_not_opened(with_gpus, rules, name, cards, engine, cause):
    manifest = rules(platform := with_gpus("arena_gpus = 0", cards), name, **engine)
    with pytest.raises(Refused, match=cause):
        open_campaign(platform, manifest, read_manifest(demo.CAMPAIGN)[1])


def test_a_hybrid_model_runs_no_more_sequences_than_it_has_states_for(with_gpus, rules, saved):
    plan = plan_submission(platform := with_gpus("", [H100]), ModelSubmission(model_repo=saved(HYBRID)))
    # By vLLM's mamba2_state_shape, a sequence has 23 layers of 64 x 64 x 128 floats.
    state_gib = 23 * 64 * 64 * 128 * 4 / 2**30
    assert 8 <= plan.max_sequences <= plan.cache_gib / state_gib
    flags = baseline_spec(platform, rules(platform, HYBRID)).settings.flags
    assert 64 < int(flags[flags.index("--max-num-seqs") + 1]) < (0.9 * H100 / 1024 - 58.8) / state_gib < 1024


def test_gemmas_vocabulary_is_found_though_its_config_leaves_it_out(platform, saved, tmp_path):
    assert survey_model(platform, saved(GEMMA), "main").checkpoint.footprint.logits == 262_208
    assert Weights(tmp_path / GEMMA).vocab_size == Weights(tmp_path / GEMMA).tokenizer().get_vocab_size()


def test_on_a_shared_gpu_a_round_keeps_what_the_arena_left_and_the_arena_waits_for_it(with_gpus, rules):
    manifest = rules(platform := with_gpus("", [A100]), MISTRAL)
    devices_of_model(platform, "arena/small", 10)
    assert gpu_share(baseline_spec(platform, manifest)) == pytest.approx(60 / 80)
    with platform.ledger.write() as db:
        assert limits_for_admission(platform, db).lent_gib == pytest.approx(60)
        reservations.keep_only(db, ["cup-r1"])
    assert gpu_share(baseline_spec(platform, manifest)) == pytest.approx(60 / 80)
    with platform.ledger.write() as db:
        reservations.keep_only(db, [])
    devices_of_model(platform, "arena/large", 40)
    with pytest.raises(NoPlace, match=r"cup-r2 needs more than the 30\.0 GiB .* beside arena/large"):
        baseline_spec(platform, manifest, "cup-r2")


def test_the_commands_show_the_plan_and_submit_refuses_at_once(contest, saved, tmp_path):
    found = {each["name"]: each["found"] for each in paddock_json("doctor")["findings"]}
    assert found["campaign demo"].startswith("3.0 GiB of 8.0 on the CPU (weights 0.5, cache 1.0")
    (file := tmp_path / "model.yaml").write_text(f"model_repo: {saved(LLAMA)}")
    assert "weights 262.8" in paddock("submit", file, expect=1).stderr
    file.write_text(f"model_repo: {CHAT_MODEL}")
    assert "Its engine will take 3.0 GiB" in paddock("submit", file).stderr


def test_the_quantiser_gets_the_emptiest_gpu_that_has_room(with_gpus, monkeypatch):
    given = []

    def quantize(store, runtime, checkpoint, sandboxed, gpus):
        given.append([gpu.uuid for gpu in gpus])
        return checkpoint

    monkeypatch.setattr("paddock.adapters.weights.quantizer.quantize", quantize)
    monkeypatch.setattr("paddock.adapters.building.build.Build.installed_runtime", lambda _: None)
    open_arena(platform := with_gpus())
    for owner in ("arena/one", "arena/two"):
        devices_of_model(platform, owner, 70)
        fetch_weights(platform, enter(platform, CHAT_MODEL, quantization="w4a16"))
    assert given == [["GPU-3"], []]


def test_an_a100_is_planned_with_its_smaller_steps_and_a_card_alone_with_vllms_own_share(with_gpus, rules):
    manifest = rules(platform := with_gpus("arena_gpus = 0", [H100]), QWEN)
    on_h100 = require_fit(platform, manifest)
    platform = with_gpus("arena_gpus = 0", [H100], model="NVIDIA A100-SXM4-80GB")
    assert require_fit(platform, manifest).overhead_gib < on_h100.overhead_gib - 1
    assert on_h100.room_gib == pytest.approx(0.92 * H100 / 1024)
