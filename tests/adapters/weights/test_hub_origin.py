import shutil

import pytest

from paddock.adapters.weights.architectures import Architectures
from paddock.domain.errors import PlatformFault, Refused
from tests.adapters.weights.conftest import ARCHITECTURES

REPO = "owner/model"


def tensors_downloaded(hub):
    return [name for name in hub.downloaded if name.endswith(".safetensors")]


def test_a_branch_is_pinned_to_its_commit(hub, model, fetch):
    commit = hub.publish(REPO, model)
    first = fetch().checkpoint
    model.configure(max_position_embeddings=99)
    hub.publish(REPO, model)
    assert first.revision == commit
    assert fetch(revision=commit).checkpoint == first
    assert fetch().checkpoint.max_positions == 99


def test_a_resubmission_transfers_nothing_even_in_a_fresh_home(hub, model, fetch, store_in):
    hub.publish(REPO, model)
    transfers = [fetch(store=store_in(home)) for home in ("one", "one", "two")]
    assert [fetched.transferred_bytes for fetched in transfers] == [sum(map(len, model.values())), 0, 0]
    assert sorted(hub.downloaded) == sorted(model)
    key = transfers[0].checkpoint.files["model.safetensors"]
    assert store_in("one").objects.path(key).samefile(store_in("two").objects.path(key))


def test_another_repository_with_the_same_tensors_transfers_only_what_differs(hub, model, fetch):
    hub.publish(REPO, model)
    fetch()
    model.configure(max_position_embeddings=99)
    hub.publish("other/fork", model)
    assert fetch("other/fork").transferred_bytes == len(model["config.json"])
    assert tensors_downloaded(hub) == ["model.safetensors"]


def test_stored_tensors_are_not_downloaded_again_when_the_cache_is_lost(hub, model, fetch, store):
    hub.publish(REPO, model)
    fetch()
    shutil.rmtree(store.cache)
    fetch()
    assert tensors_downloaded(hub) == ["model.safetensors"]


def test_a_resubmission_mends_damaged_tensors(hub, model, fetch, store):
    hub.publish(REPO, model)
    key = fetch().checkpoint.files["model.safetensors"]
    store.objects.path(key).write_bytes(bytes(len(model["model.safetensors"])))
    assert fetch().transferred_bytes == len(model["model.safetensors"])
    assert store.objects.is_intact(key)


def test_consolidated_weights_beside_shards_are_neither_counted_nor_downloaded(hub, model, fetch):
    model.shard()
    model.tensors("consolidated.safetensors", {"a": (10, 10), "b": (10, 10)})
    hub.publish(REPO, model)
    assert fetch().checkpoint.num_parameters == 200
    assert "consolidated.safetensors" not in hub.downloaded


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_models_size_is_known_from_its_header_before_its_tensors_are_fetched(hub, model, store, ignores_ranges):
    model.tensors("model.safetensors", {f"layers.{number}.weight": (10,) for number in range(2000)})
    hub.ignores_ranges = ignores_ranges
    hub.publish(REPO, model)
    found = store.survey(REPO, "main", ARCHITECTURES).checkpoint
    assert (found.num_parameters, found.footprint.floats) == (20_000, 20_000)
    assert sorted(hub.downloaded) == ["config.json", "tokenizer.json"]


FAULTS = {
    "unsupported architecture T5ForConditionalGeneration": lambda model: model.configure(
        architectures=["T5ForConditionalGeneration"]
    ),
    "Did you mean LlamaForCausalLM": lambda model: model.configure(architectures=["LlamaForCausalLMM"]),
    "needs remote code for its architecture": lambda model: model.configure(
        architectures=["ExaoneForCausalLM"], auto_map={"AutoConfig": "configuration.Config"}
    ),
    "tokenizer of owner/model needs remote code": lambda model: model.configure(
        "tokenizer_config.json", auto_map={"AutoTokenizer": ["tokenization.Mine", None]}
    ),
    "only pickled weights": lambda model: model.update({"pytorch_model.bin": model.pop("model.safetensors")}),
    "only consolidated": lambda model: model.update({"consolidated.safetensors": model.pop("model.safetensors")}),
    "Merge the adapter": lambda model: model.update({"adapter_config.json": model.pop("config.json")}),
    "truncated": lambda model: model.update({"model.safetensors": model["model.safetensors"][:-1]}),
    "has no config.json": lambda model: model.pop("config.json"),
    "has no tokenizer": lambda model: model.pop("tokenizer.json"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_model_is_refused_before_its_tensors_are_downloaded(hub, model, fetch, store, cause):
    FAULTS[cause](model)
    hub.publish(REPO, model)
    with pytest.raises(Refused, match=cause):
        fetch()
    assert not tensors_downloaded(hub)
    assert not store.objects.root.exists()


@pytest.mark.parametrize(
    ("repo", "revision", "cause"),
    [
        ("owner/absent", "main", "no model owner/absent"),
        ("not/a/name", "main", "no model not/a/name"),
        (REPO, "v2", "no revision v2"),
        (REPO, "0" * 40, "no revision 0000"),
    ],
)
def test_a_missing_model_or_revision_is_refused(hub, model, fetch, repo, revision, cause):
    hub.publish(REPO, model)
    with pytest.raises(Refused, match=cause):
        fetch(repo, revision)


@pytest.mark.parametrize("part", ["resolve", "safetensors"])
def test_a_gated_model_is_refused_as_gated(hub, model, fetch, part):
    hub.publish(REPO, model)
    hub.masks_hashes, hub.failures[part] = True, (403, "GatedRepo")
    with pytest.raises(Refused, match="gated"):
        fetch()


@pytest.mark.parametrize("part", ["revision", "tree", "config.json", "safetensors"])
@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_denial_at_any_step_is_the_submitters_to_mend(hub, model, fetch, part, status):
    hub.publish(REPO, model)
    hub.failures[part] = status, ""
    with pytest.raises(Refused, match=REPO):
        fetch()


@pytest.mark.parametrize("part", ["revision", "tree", "config.json", "safetensors"])
@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_at_any_step_is_the_platforms_fault_and_a_retry_works(hub, model, fetch, monkeypatch, part, status):
    # The hub's client waits between its own attempts.
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.publish(REPO, model)
    hub.failures[part] = status, ""
    with pytest.raises(PlatformFault, match=REPO):
        fetch()
    hub.failures.clear()
    assert fetch().checkpoint.num_parameters == 72_192


def test_a_hub_that_cannot_be_reached_is_the_platforms_fault(hub, fetch):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(PlatformFault, match="Cannot get"):
        fetch()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_download_damaged_on_its_way_is_not_kept(hub, model, fetch, store, name):
    hub.publish(REPO, model)
    hub.garbled.add(name)
    with pytest.raises(PlatformFault, match="damaged on its way"):
        fetch()
    hub.garbled.clear()
    assert (store.folder(fetch().checkpoint) / name).read_bytes() == model[name]


def test_a_models_code_is_kept_only_at_the_commit_that_the_operator_named(hub, model, store):
    model.configure(architectures=["NovelForCausalLM"], auto_map={"AutoConfig": "novel.Config"})
    model.configure("tokenizer_config.json", auto_map={"AutoTokenizer": ["novel.Tokenizer", None]})
    model["novel.py"] = b"reviewed = True"
    allowed, known = [f"{REPO}@{hub.publish(REPO, model)}"], Architectures(frozenset(), frozenset())
    checkpoint = store.store(store.survey(REPO, "main", known, with_code=allowed)).checkpoint
    assert checkpoint.has_code and (store.folder(checkpoint) / "novel.py").read_bytes() == b"reviewed = True"
    model["novel.py"] = b"reviewed = False"
    hub.publish(REPO, model)
    with pytest.raises(Refused, match="needs remote code"):
        store.survey(REPO, "main", known, with_code=allowed)
