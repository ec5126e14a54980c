import shutil

import pytest

from paddock.adapters.objects import ObjectStore
from paddock.adapters.weights.architectures import supported_architectures
from paddock.adapters.weights.store import WeightStore
from paddock.domain.errors import PlatformFault, Refused


@pytest.mark.parametrize(
    ("repo", "facts", "token"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", (134_515_008, "generate", 8192, 46_080, True), "<|im_start|>"),
        ("distilbert/distilgpt2", (81_912_576, "generate", 1024, 36_864, False), "<|endoftext|>"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", (22_713_601, "classify", 512, 0, False), "[SEP]"),
    ],
)
def test_real_models_are_described_rightly(cache, source, tmp_path, repo, facts, token):
    store, architectures = WeightStore(cache, ObjectStore(tmp_path)), supported_architectures(source)
    it = store.store(store.survey(repo, "main", architectures)).checkpoint
    assert (it.num_parameters, it.kind, it.max_positions, it.kv_bytes_per_token, it.has_chat_template) == facts
    assert token in it.special_tokens
    assert len(it.revision) == 40


def test_code_and_pickles_are_left_behind(model, checkpoint_of):
    model.update({"modeling.py": b"print()", "pytorch_model.bin": b"pickle", "README.md": b"Hello"})
    assert set(checkpoint_of(model).files) == {"config.json", "model.safetensors", "tokenizer.json"}


def test_a_folders_revision_is_its_digest_and_a_resubmission_copies_nothing(model, fetch, tmp_path):
    first, second = fetch(model.save(tmp_path / "one")), fetch(model.save(tmp_path / "two"))
    assert first.checkpoint.revision == first.checkpoint.digest == second.checkpoint.digest
    assert (first.transferred_bytes, second.transferred_bytes) == (sum(map(len, model.values())), 0)


def test_writing_to_a_submitted_folder_changes_nothing_stored(model, store, checkpoint_of, tmp_path):
    checkpoint = checkpoint_of(model)
    (tmp_path / "model" / "model.safetensors").write_bytes(b"later")
    assert (store.folder(checkpoint) / "model.safetensors").read_bytes() == model["model.safetensors"]


def test_a_folder_of_links_becomes_plain_files(model, store, fetch, tmp_path):
    model.save(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in model:
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    files = list(store.folder(fetch(str(tmp_path / "snapshot")).checkpoint).iterdir())
    assert {file.name: file.read_bytes() for file in files} == model
    assert not any(file.is_symlink() for file in files)


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda folder: (folder / "config.json").unlink()])
def test_a_folder_that_the_cache_lost_is_rebuilt(model, store, checkpoint_of, lose):
    checkpoint = checkpoint_of(model)
    lose(store.folder(checkpoint))
    assert {file.name: file.read_bytes() for file in store.folder(checkpoint).iterdir()} == model


def test_a_folder_that_is_whole_is_not_read_from_the_store_again(model, store, checkpoint_of):
    checkpoint = checkpoint_of(model)
    folder = store.folder(checkpoint)
    shutil.rmtree(store.objects.root)
    assert store.folder(checkpoint) == folder


def test_a_damaged_object_is_the_platforms_fault(model, store, checkpoint_of):
    checkpoint = checkpoint_of(model)
    store.objects.path(checkpoint.files["model.safetensors"]).write_bytes(b"rot")
    with pytest.raises(PlatformFault, match="damaged"):
        store.folder(checkpoint)


def test_a_missing_folder_is_refused(fetch, tmp_path):
    with pytest.raises(Refused, match="No such file"):
        fetch(str(tmp_path / "absent"))


def test_an_index_left_over_from_shards_is_ignored(model, checkpoint_of):
    model.configure("model.safetensors.index.json", weight_map={"a": "model-00001-of-00001.safetensors"})
    assert "model.safetensors.index.json" not in checkpoint_of(model).files


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(model, checkpoint_of, indexed):
    model.shard()
    del model["model-00002-of-00002.safetensors"]
    if not indexed:
        del model["model.safetensors.index.json"]
    with pytest.raises(Refused, match="lacks 1 of its 2 shards, such as model-00002"):
        checkpoint_of(model)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({"a.weight": "../model.safetensors"}, "safetensors files beside it"),
        ({"a.weight": "pytorch_model.bin"}, "safetensors files beside it"),
        ([], "needs a weight_map"),
        ({"c.weight": "model-00001-of-00002.safetensors"}, "c.weight, which no shard holds"),
    ],
)
def test_a_wrong_index_is_refused(model, checkpoint_of, index, cause):
    model.shard()
    model.configure("model.safetensors.index.json", weight_map=index)
    with pytest.raises(Refused, match=cause):
        checkpoint_of(model)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("config.json", b"{", "config.json of .* is not valid JSON"),
        ("config.json", b"[]", "must hold a JSON object"),
        ("config.json", b'{"architectures": null}', "names no architecture"),
        ("tokenizer.json", b"{}", "tokenizer.json of .* is damaged"),
        ("model.safetensors", b"", "model.safetensors of .* is damaged"),
    ],
)
def test_a_damaged_file_is_named(model, checkpoint_of, name, data, cause):
    model[name] = data
    with pytest.raises(Refused, match=cause):
        checkpoint_of(model)


def test_code_that_the_architecture_does_not_need_is_no_obstacle(model, checkpoint_of):
    model.configure(auto_map={"AutoConfig": "configuration.Config"})
    assert checkpoint_of(model).architecture == "LlamaForCausalLM"


def test_a_classifiers_labels_are_in_the_order_of_their_ids(model, checkpoint_of):
    labels = {str(number): f"class {number}" for number in range(12)}
    model.configure(architectures=["LlamaForSequenceClassification"], id2label=dict(sorted(labels.items())))
    checkpoint = checkpoint_of(model)
    assert (checkpoint.kind, checkpoint.labels) == ("classify", tuple(labels.values()))


def test_roberta_has_two_positions_fewer_than_its_table(model, checkpoint_of):
    model.configure(architectures=["RobertaForSequenceClassification"], model_type="roberta")
    model.configure(max_position_embeddings=514, pad_token_id=1)
    checkpoint = checkpoint_of(model)
    assert (checkpoint.max_positions, checkpoint.kv_bytes_per_token) == (512, 0)
    assert checkpoint.labels == ("LABEL_0", "LABEL_1")


@pytest.mark.parametrize(
    ("settings", "floats"),
    [
        ({}, 2 * 2 * 64),
        ({"num_key_value_heads": 2, "head_dim": 8}, 2 * 2 * 16),
        ({"multi_query": True}, 2 * 2 * 16),
        ({"kv_lora_rank": 20, "qk_rope_head_dim": 4}, 2 * 24),
        ({"layer_types": ["linear_attention", "full_attention"]}, 2 * 64),
        ({"text_config": {"num_hidden_layers": 3}}, 2 * 3 * 64),
        ({"head_dim": None, "num_key_value_heads": "many", "text_config": 7}, 2 * 2 * 64),
    ],
)
def test_the_key_value_cache_follows_the_kind_of_attention(model, checkpoint_of, settings, floats):
    model.configure(**settings)
    assert checkpoint_of(model).kv_bytes_per_token == 4 * floats


def test_control_tokens_are_special_but_added_words_and_spaces_are_not(model, checkpoint_of):
    model.configure("tokenizer_config.json", bos_token={"content": "<s>"}, add_bos_token=True, pad_token=None)
    model.configure("special_tokens_map.json", additional_special_tokens=["[INST]"])
    assert checkpoint_of(model).special_tokens == ("<s>", "<think>", "<|end|>", "[INST]")


def test_a_plain_vocabulary_is_a_tokenizer_too(model, checkpoint_of):
    del model["tokenizer.json"]
    model["vocab.txt"] = b"[CLS]\n[SEP]\n[unused0]\nword\n"
    assert checkpoint_of(model).special_tokens == ("[CLS]", "[SEP]")


def groups(weights, activations=None):
    group = {"weights": weights, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (groups({"num_bits": 4, "type": "int"}), "w4a16"),
        (groups({"num_bits": 8, "type": "int"}, {"num_bits": 8}), "w8a8"),
        (groups({"num_bits": 8, "type": "float"}, {"num_bits": 8}), "fp8"),
        ({"quant_method": "AWQ", "bits": 4}, "awq"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        (None, None),
    ],
)
def test_the_quantisation_is_named(model, checkpoint_of, settings, name):
    model.configure(quantization_config=settings)
    assert checkpoint_of(model).quantization == name


def test_an_old_gptq_checkpoint_is_counted_by_the_file_beside_it(model, checkpoint_of):
    del model["model.safetensors"]
    model.configure("quantize_config.json", bits=8)
    model.tensors("gptq_model-8bit-128g.safetensors", {"up.qweight": (32, 64), "up.scales": (1, 64)})
    checkpoint = checkpoint_of(model)
    assert (checkpoint.quantization, checkpoint.num_parameters) == ("gptq", 128 * 64)
