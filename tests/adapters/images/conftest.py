import secrets

import pytest

from paddock.adapters.images import connection
from paddock.adapters.images.layers import write_layer
from paddock.adapters.images.remote_registry import RemoteRegistry
from tests.servers.registry import registry_server


@pytest.fixture(scope="session")
def basic_server(tmp_path_factory):
    with registry_server(tmp_path_factory.mktemp("basic"), "basic") as server:
        yield server


@pytest.fixture(scope="session")
def token_server(tmp_path_factory):
    with registry_server(tmp_path_factory.mktemp("token"), "token") as server:
        yield server


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Makes a registry on a repository of this test's own, and logs in. `host` stands in front of the server."""
    name = secrets.token_hex(4)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    def connect(server, host=None, plain_http=True):
        for variable, value in server.environment.items():
            monkeypatch.setenv(variable, value)
        settings = server.settings.but(repository=f"{host or server.host}/paddock/{name}", plain_http=plain_http)
        return RemoteRegistry(settings, tmp_path / "cache")

    return connect


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, which are noted and not taken."""
    noted = []
    monkeypatch.setattr(connection, "sleep", noted.append)
    return noted


@pytest.fixture
def base_layer(tmp_path):
    write_layer({"vllm/kept.py": b"1", "vllm/changed.py": b"2", "vllm/gone.py": b"3"}, tmp_path / "base.tar")
    return tmp_path / "base.tar"


@pytest.fixture
def patch_layer(tmp_path):
    write_layer({"vllm/changed.py": b"two", "vllm/gone.py": None}, tmp_path / "patch.tar")
    return tmp_path / "patch.tar"
