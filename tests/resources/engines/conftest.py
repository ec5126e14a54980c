import pytest

from domain.contest.manifest import Engine
from resources.baseline.runtime import HostFiles
from resources.engines.launcher import EngineSpec
from resources.images.layers import write_layer
from services.contest.campaigns import choose_campaign
from tests.sample_patches import FAULTY_ENGINE


@pytest.fixture(scope="session")
def build(demo_template):
    return demo_template.baseline(choose_campaign(demo_template, "demo").manifest)


@pytest.fixture
def one_script(build, tmp_path):
    """Makes the spec of an engine whose whole image is one script, in the real runtime."""
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")

    def make(platform, code="serve(100)", sandboxed=True, owner="owner", **settings):
        write_layer({"vllm/__init__.py": f"{FAULTY_ENGINE}\n{code}\n".encode()}, tmp_path / "layer.tar")
        digest = platform.registry.push_base(tmp_path / "layer.tar", {}, "test")
        host = HostFiles(build.runtime(), None, tmp_path / "no-cache")
        return EngineSpec(owner, digest, lambda: host, lambda: model, "empty", Engine(**settings), sandboxed)

    return make


@pytest.fixture
def kubelet(kubernetes, in_cluster, build, tmp_path, monkeypatch):
    from tests.servers.kubelet import PODS, Kubelet, playing

    # This kubelet reports at once.
    monkeypatch.setattr("resources.engines.cluster.engine.STATUS_LAG_S", 0.5)
    played = Kubelet(kubernetes, in_cluster().registry, build.runtime() / "bin" / "python", tmp_path)
    with playing(played, kubernetes):
        yield played
        in_cluster().engines.reap(keep=())
        assert not played.living() and not kubernetes.items(PODS)
