import json
from dataclasses import replace

import pytest

from paddock.adapters.objects import ObjectStore
from paddock.adapters.processes import run_tool
from paddock.adapters.vllm.build.builder import CpuRuntime
from paddock.adapters.vllm.build.source import RELEASES
from paddock.adapters.weights import quantizer
from paddock.adapters.weights.architectures import supported_architectures
from paddock.adapters.weights.quantizer import quantize
from paddock.adapters.weights.store import WeightStore
from paddock.domain.arena.checkpoint import cpu_cannot_serve
from paddock.domain.errors import PlatformFault
from paddock.services.arena import engines
from paddock.services.scheduling import work
from tests import needs

W4A16 = {"quant_method": "compressed-tensors", "config_groups": {"0": {"weights": {"num_bits": 4, "group_size": 64}}}}


@pytest.fixture
def runs(monkeypatch):
    """Stands in for the quantiser's process. Each run writes the next model of this list."""
    outputs = []

    def run(cache, runtime, model, work, recipe, sandboxed, gpus):
        outputs.pop(0).save(work / "output")
        return work / "output"

    monkeypatch.setattr(quantizer, "run_quantizer", run)
    return outputs


def packed(model, rows=128):
    model.configure(quantization_config=W4A16)
    shapes = {"layers.0.up.weight_packed": (rows, 8), "layers.0.up.weight_scale": (rows, 1)}
    model.tensors("model.safetensors", {"model.embed_tokens.weight": (1000, 64), **shapes})
    return model


def test_a_quantised_checkpoint_is_returned_as_it_is(model, store, checkpoint_of):
    checkpoint = checkpoint_of(packed(model))
    assert quantize(store, None, checkpoint, sandboxed=True) is checkpoint


def test_a_repeat_in_a_fresh_home_does_no_work(model, store_in, fetch, runs, tmp_path):
    folder, stores = model.save(tmp_path / "model"), [store_in("home"), store_in("fresh")]
    runs.append(packed(model))
    first, second = (quantize(store, None, fetch(folder, store=store).checkpoint, sandboxed=True) for store in stores)
    assert first == second
    assert store_in("fresh").objects.get(second.files["model.safetensors"]) == model["model.safetensors"]


def test_a_damaged_result_is_made_again(model, store, checkpoint_of, runs):
    original = checkpoint_of(model)
    runs.extend([packed(model)] * 2)
    key = quantize(store, None, original, sandboxed=True).files["model.safetensors"]
    store.objects.path(key).write_bytes(b"rot")
    quantize(store, None, original, sandboxed=True)
    assert store.objects.is_intact(key)


def test_a_result_that_lost_parameters_is_the_platforms_fault(model, store, checkpoint_of, runs):
    original = checkpoint_of(model)
    runs.append(packed(model, rows=64))
    with pytest.raises(PlatformFault, match="68,096 w4a16 parameters of the 72,192"):
        quantize(store, None, original, sandboxed=True)


@pytest.mark.engine
@needs.sandbox
def test_a_real_model_becomes_a_w4a16_checkpoint_with_all_its_parameters(cache, baseline, source, tmp_path):
    runtime, objects = CpuRuntime(cache, RELEASES, baseline), ObjectStore(tmp_path / "objects")
    runtime.install(source)
    installed = sorted(runtime.packages.iterdir())
    shared, known = WeightStore(cache, objects), supported_architectures(source)
    original = shared.store(shared.survey("HuggingFaceTB/SmolLM2-135M-Instruct", "main", known)).checkpoint
    # With a cache of its own, the quantiser is installed and run each time.
    store = WeightStore(tmp_path / "cache", objects)

    quantized = quantize(store, runtime, original, sandboxed=True)

    folder = store.folder(quantized)
    [group] = json.loads((folder / "config.json").read_bytes())["quantization_config"]["config_groups"].values()
    assert (group["weights"]["num_bits"], group["weights"]["group_size"]) == (4, 64)
    assert (quantized.quantization, quantized.num_parameters) == ("w4a16", 134_515_008)
    assert quantized.size_bytes < original.size_bytes / 2
    resubmitted = store.store(store.survey(str(folder), "main", known)).checkpoint
    assert resubmitted.model_copy(update={"repo": original.repo, "revision": original.revision}) == quantized
    assert sorted(runtime.packages.iterdir()) == installed


W4A8 = """
import sys
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import model_free_ptq
scheme = preset_name_to_scheme("W4A8", ["Linear"])
scheme.weights.group_size, scheme.format = 64, "int-quantized"
model_free_ptq(*sys.argv[1:], scheme=scheme, ignore=["lm_head", "model.embed_tokens"], max_workers=1, device="cpu")
"""
OWN_CODE = """
import os, transformers
print("The model's own code saw", os.environ["MINE"])
class Config(transformers.LlamaConfig): ...
"""


@pytest.mark.engine
@pytest.mark.benchmark
@needs.sandbox
def test_vllm_serves_a_w4a8_checkpoint_on_the_cpu_and_runs_code_that_was_allowed(platform, build, tmp_path):
    runtime, plain = build.installed_runtime(), platform.hub.weights(*engines.CONTROL_MODEL).folder
    tools = {"PYTHONPATH": str(quantizer._packages(platform.weights.cache, runtime))}
    run_tool("Quantising", [runtime.python, "-c", W4A8, plain, folder := tmp_path / "w4a8"], env=tools)
    checkpoint = engines.fetch_checkpoint(platform, str(folder), "main")[0]
    assert (checkpoint.quantization, checkpoint.num_parameters, cpu_cannot_serve(checkpoint)) == (
        "w4a8",
        134_515_008,
        None,
    )
    config = json.loads((folder / "config.json").read_bytes()) | {"auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(OWN_CODE)
    spec = engines._spec(platform, build, platform.site.arena_image(platform.registry, build), checkpoint)
    settings = spec.settings.but(remote_code=True, environment={"MINE": "this"})

    with work.using_engines(platform):
        engine = platform.engines.start(replace(spec, model=lambda: folder, settings=settings))
        with engine.thawed():
            assert "Paris" in engine.complete("The capital of France is", 3).text
        assert "CompressedTensorsW4A8Int" in engine.log() and "own code saw this" in engine.log()
