import pytest

from paddock.adapters.hub import Hub
from paddock.adapters.model_folders import as_model
from paddock.domain.errors import Refused

WHOLE = ("config.json", "model.safetensors", "tokenizer.json")


def saved(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text("{}")
    return str(folder)


@pytest.fixture
def hub(tmp_path):
    return Hub(tmp_path / "cache")


def test_a_folder_is_pinned_by_its_content_and_not_by_a_trainers_state(hub, tmp_path):
    model = saved(tmp_path / "tuned", *WHOLE)
    pinned = hub.pin(model, "main")
    served = hub.weights(model, pinned).folder
    saved(tmp_path / "tuned", "trainer_state.json", "optimizer.pt")
    assert hub.pin(model, "main") == pinned == hub.pin(saved(tmp_path / "copy", *WHOLE), "main")
    (tmp_path / "tuned/model.safetensors").write_text("trained on")
    assert hub.pin(model, "main") != pinned
    assert (served / "model.safetensors").read_text() == "{}"


def test_the_hubs_cache_stands_for_its_main_snapshot_and_a_training_run_names_its_last(tmp_path):
    main = [saved(tmp_path / "hub/snapshots" / name, *WHOLE) for name in "ab"][1]
    saved(tmp_path / "hub/refs")
    (tmp_path / "hub/refs/main").write_text("b\n")
    assert as_model(str(tmp_path / "hub")) == main
    for step in (900, 1000):
        saved(tmp_path / f"run/checkpoint-{step}", *WHOLE)
    with pytest.raises(Refused, match=r"holds 2 models.*checkpoint-1000"):
        as_model(str(tmp_path / "run"))


def test_an_adapter_beside_the_weights_is_left_out_and_named(hub, tmp_path, caplog):
    model = saved(tmp_path / "tuned", *WHOLE, "adapter_config.json", "adapter_model.safetensors")
    assert not list(hub.weights(model, hub.pin(model, "main")).folder.glob("adapter*"))
    assert "The adapter is left out" in caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["config.json", "tiny-Q4_K_M.gguf"], "only GGUF"),
        (["adapter_config.json", "adapter_model.safetensors"], "Merge the adapter"),
        (["config.json", "pytorch_model.bin"], "safetensors"),
    ],
)
def test_a_folder_that_cannot_be_served_is_refused_by_its_cause(hub, tmp_path, files, cause):
    with pytest.raises(Refused, match=cause):
        hub.pin(as_model(saved(tmp_path / "model", *files)), "main")
