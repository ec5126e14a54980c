"""How often tensors are read on their way from the hub to an engine, and in what pieces a registry gets them."""

import json

import psutil
import pytest

from paddock.adapters.hub import Hub
from paddock.adapters.images import weight_layers
from paddock.adapters.images.folder_registry import FolderRegistry
from paddock.adapters.images.weight_layers import weights_tag
from paddock.adapters.weights.origin import FolderOrigin
from paddock.adapters.weights.shards import INDEX, read_shards
from paddock.adapters.weights.store import WeightStore
from paddock.domain.arena.tensors import header_end

REPO, SIZE = "owner/model", 40_000_000


@pytest.fixture
def reads(hub, model):
    """Publishes a model, and counts how many times an action reads its size from files."""
    model.tensors("model.safetensors", {"layers.0.up.weight": (SIZE // 4,)})
    hub.publish(REPO, model)

    def count(action):
        before = psutil.Process().io_counters().read_chars
        action()
        return round((psutil.Process().io_counters().read_chars - before) / SIZE)

    return count


def test_on_one_machine_paddock_reads_a_models_tensors_once(reads, fetch, store, hub, tmp_path):
    assert reads(lambda: store.folder(fetch().checkpoint)) == 1
    campaigns = Hub(tmp_path / "other", hub.url)
    commit = campaigns.pin(REPO, "main")
    assert reads(lambda: [store.footprint(REPO, commit), *(campaigns.weights(REPO, commit) for _ in "12")]) == 1
    assert reads(lambda: campaigns.weights(REPO, commit).holding("draft", campaigns.weights(REPO, commit))) == 0


@pytest.mark.cluster
def test_in_a_cluster_they_are_read_twice_and_reach_the_registry_alone(reads, fetch, worker, hub, model, tmp_path):
    def pod(name):
        return WeightStore(tmp_path / name, worker().objects, endpoint=hub.url, images=registry)

    (registry := (platform := worker()).registry).check()
    platform.check()
    first, fetched = pod("first"), []
    assert reads(lambda: fetched.append(fetch(store=first))) == 2
    assert max(each.size for each in platform.bucket.listing("objects/")) < SIZE / 100
    assert fetch(store=pod("second")).transferred_bytes < SIZE / 100
    registry.unpack(registry.push_files(None, weights_tag(fetched[0].checkpoint.digest)), tmp_path / "node")
    assert {file.name: file.read_bytes() for file in (tmp_path / "node").iterdir()} == model

    campaigns = Hub(tmp_path / "third", hub.url)
    commit = campaigns.pin(REPO, "main")
    assert reads(lambda: registry.push_files(lambda: campaigns.weights(REPO, commit).folder, "campaign")) == 2


@pytest.mark.parametrize("has_shards", [True, False])
def test_a_campaign_takes_mistrals_own_format_only_where_there_is_no_other(hub, model, store, tmp_path, has_shards):
    model.shard() if has_shards else model.pop("model.safetensors")
    model.tensors("consolidated.safetensors", {"a": (10, 10), "b": (10, 10)})
    commit = hub.publish(REPO, model)
    assert store.footprint(REPO, commit).floats == 200
    Hub(tmp_path, hub.url).weights(REPO, commit)
    assert ("consolidated.safetensors" in hub.downloaded) != has_shards


def contents(folder):
    found = {}
    for file in folder.glob("*.safetensors"):
        data = file.read_bytes()
        begin = header_end(data, len(data), file.name)
        for name, entry in json.loads(data[8:begin]).items():
            found[name] = entry["shape"], data[begin:][slice(*entry["data_offsets"])]
    return found


def test_a_shard_too_large_for_a_layer_is_cut_between_its_tensors(model, tmp_path, monkeypatch):
    monkeypatch.setattr(weight_layers, "LARGEST_SHARD", 1000)
    shapes = {"a": (100,), "b": (100,), "empty": (0,), "c": (100,), "large": (300,), "d": (10,)}
    model.tensors("model.safetensors", shapes)
    model["model.safetensors"] = model["model.safetensors"][:-2440] + bytes(number % 251 for number in range(2440))
    model.configure(INDEX, weight_map=dict.fromkeys(shapes, "model.safetensors"))
    model.save(whole := tmp_path / "whole")
    registry = FolderRegistry(tmp_path / "registry")

    registry.unpack(registry.push_files(lambda: whole, "cut"), cut := tmp_path / "cut")

    assert read_shards(FolderOrigin(cut)).files == (*(f"model-part{n}.safetensors" for n in (1, 2, 3, 4)), INDEX)
    assert contents(cut) == contents(whole)
