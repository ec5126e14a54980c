import pytest

from paddock.adapters.engines.launcher import EngineSpec, HostFiles
from paddock.adapters.images.layers import write_layer
from paddock.domain.engine import Engine
from tests.sample_patches import FAULTY_ENGINE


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
