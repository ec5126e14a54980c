"""Homes for tests. They share the user's cache, so the baseline is built once, however many tests need it."""

import os
import shutil
import signal
import ssl
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from paddock import demo
from paddock.adapters import gpus
from paddock.adapters.building.build import HostFiles
from paddock.adapters.engines.launcher import EngineSpec
from paddock.adapters.home import Home
from paddock.adapters.images.layers import write_layer
from paddock.adapters.servers import USUAL
from paddock.domain.contest.manifest import Manifest
from paddock.services.contest.campaigns import choose_campaign, open_campaign, read_manifest
from paddock.services.platform import Platform
from tests.sample_patches import FAULTY_ENGINE
from tests.scripted_rounds import Script
from tests.servers.registry import answering
from tests.servers.running import program

END_TO_END = ("tests/demo/test_contest.py", "tests/demo/test_model.py")
# These start no vLLM, and each still takes half a minute or more, at seconds for each test.
SLOW = (
    "tests/adapters/engines/test_contract.py",
    "tests/adapters/engines/test_local_launcher.py",
    "tests/cli/test_battles.py",
    "tests/cli/test_remote_backend.py",
    "tests/cli/test_submissions.py",
    "tests/compatibility/test_wheel.py",
    "tests/dagster_project/test_by_hand.py",
    "tests/faults/",
    "tests/services/arena/test_life_cycle.py",
    "tests/services/contest/test_promotion.py",
    "tests/services/contest/test_reveals",
    "tests/services/contest/test_rounds.py",
    "tests/services/contest/test_stage_machine.py",
    "tests/services/contest/test_verification.py",
    "tests/services/test_devices.py",
    "tests/services/warehouse/test_growing_tables.py",
    "tests/web/test_access.py",
    "tests/web/test_api.py",
    "tests/web/test_as_a_stranger.py",
    "tests/web/test_as_things_change.py",
)

pytest.register_assert_rewrite("tests.faults.audit")
# A background job starts with Ctrl-C ignored. Dagster copies that to SIGTERM, and every child would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    """`make test` has one real contest, one real model and the quick tests. `make test-long` has the rest."""
    is_slow = item.get_closest_marker("engine") or item.get_closest_marker("cluster") or item.nodeid.startswith(SLOW)
    if is_slow and not (item.nodeid.startswith(END_TO_END) or item.get_closest_marker("benchmark")):
        item.add_marker("long")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files that start engines go first, so that no worker begins one while the other has nothing left."""
    slow = {item.path for item in items if item.get_closest_marker("engine")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_terminal_summary(terminalreporter):
    """The counts of the fault suite. A fault is survived if its whole test passes."""
    counts = Counter()
    for outcome in ("passed", "failed"):
        for report in terminalreporter.stats.get(outcome, ()):
            for name, count in report.user_properties:
                counts.update({name: count, f"{name} {outcome}": count})
    if counts["faults"]:
        terminalreporter.write_line(
            f"Faults: {counts['faults']} tried, {counts['faults passed']} survived, {counts['lost']} records lost"
        )


@pytest.fixture(scope="session")
def cache():
    return Home.from_environment().cache


@pytest.fixture
def home(tmp_path, cache, monkeypatch):
    """An empty home, which child processes find too."""
    home = Home(tmp_path / "home", cache)
    for name, value in home.environment().items():
        monkeypatch.setenv(name, value)
    return home


@pytest.fixture(scope="module")
def module_folder(tmp_path_factory, cache):
    """A folder for a whole file's tests. The environment names a home inside it."""
    folder = tmp_path_factory.mktemp("module")
    with pytest.MonkeyPatch.context() as patcher:
        for name, value in Home(folder / "home", cache).environment().items():
            patcher.setenv(name, value)
        yield folder


@pytest.fixture
def platform(home):
    return Platform(home)


@pytest.fixture
def with_gpus(home, tmp_path, monkeypatch):
    """Makes a platform with GPUs of these sizes. A script lists them, and plain files stand for their devices.

    Those files are numbered the other way round. The cards in `used` are full.
    """
    (dev := tmp_path / "dev").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(gpus, "DEV", dev)
    monkeypatch.setattr(gpus, "DRIVER", tmp_path / "driver")

    def make(settings="", mib=(81559,) * 4, driver="580.65.06", used=(), model="H100"):
        for name in ("ctl", "-uvm", *range(len(mib))):
            (dev / f"nvidia{name}").touch()
        for number in range(len(mib)):
            (about := tmp_path / "driver" / str(number)).mkdir(parents=True, exist_ok=True)
            (about / "information").write_text(f"GPU UUID: \t GPU-{number}\nDevice Minor: \t {len(mib) - 1 - number}\n")
        rows = "".join(
            f"echo {number}, GPU-{number}, {model}, {size}, {size * (number in used)}, {driver}, 9.0\n"
            for number, size in enumerate(mib)
        )
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{rows}")
        tool.chmod(0o755)
        home.root.mkdir(exist_ok=True)
        home.settings_file.write_text(f'profile = "cuda"\n[cuda]\n{settings}')
        return Platform(home)

    return make


@pytest.fixture
def tls(tmp_path):
    """A server's context for the loopback. Its certificate is `cert.pem` in `tmp_path`."""
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *make.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    return context


@pytest.fixture
def file_host(tls, tmp_path, monkeypatch):
    """A trusted HTTPS server. `files` maps a path to its bytes, or to a function that answers the request."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files, asked = {}, []

    def answer(request):
        asked.append(request.path)
        found = files.get(request.path)
        return found(request) if callable(found) else (404, {}, b"") if found is None else (200, {}, found)

    with answering(answer, tls) as host:
        yield SimpleNamespace(host=host, url=f"https://{host}", files=files, asked=asked)


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    from tests.servers.stores import all_stores

    with all_stores(tmp_path_factory.mktemp("stores")) as started:
        yield started


@pytest.fixture
def worker(stores, tmp_path, cache, monkeypatch):
    """Makes a platform on PostgreSQL, S3 and a registry. Each has an empty folder. Child processes find the last."""
    (settings := tmp_path / "paddock.toml").write_text(stores.new_settings())

    def new_worker():
        home = Home(Path(tempfile.mkdtemp(prefix="worker-", dir=tmp_path)), cache, settings)
        for name, value in {**stores.environment, **home.environment()}.items():
            monkeypatch.setenv(name, value)
        return Platform(home)

    return new_worker


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    from tests.servers.kubernetes import control_plane

    with control_plane(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def in_cluster(kubernetes, worker, tmp_path, monkeypatch):
    """Makes a platform with deploy/'s settings and one of its accounts. Keywords go under [kubernetes]."""
    from tests.servers.kubernetes import DEPLOY
    from tests.servers.running import free_port

    stores, port = (settings := tmp_path / "paddock.toml").read_text(), free_port()
    shipped = "".join((DEPLOY / "paddock.toml").read_text().partition("[kubernetes]")[1:])
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def new_platform(account="paddock-runs", url=None, **own):
        lines = "".join(f"{name} = {value!r}\n" for name, value in {"port": port, **own}.items())
        settings.write_text(f'profile = "cluster"\n{stores}{shipped}{lines}')
        kubeconfig = kubernetes.kubeconfig(tmp_path / f"{account}.json", kubernetes.token(account), url)
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        return worker()

    return new_platform


@pytest.fixture(params=["folder", pytest.param("cluster", marks=pytest.mark.cluster)])
def either(request):
    """Makes platforms that share their stores, which are of each kind in turn."""
    if request.param == "cluster":
        return request.getfixturevalue("worker")
    home = request.getfixturevalue("home")
    return lambda: Platform(home)


@pytest.fixture(scope="session")
def demo_template(tmp_path_factory, cache):
    platform = Platform(Home(tmp_path_factory.mktemp("template"), cache))
    open_campaign(platform, *read_manifest(demo.CAMPAIGN))
    return platform


@pytest.fixture
def contest(demo_template, home):
    """A platform on which the demo's campaign is open, with vLLM's real source and image."""

    def copy(source, target):
        # The baseline's layer is large, and is only ever replaced by rename.
        (os.link if "blobs" in source and os.stat(source).st_size > 1e6 else shutil.copy)(source, target)  # noqa: PTH116

    shutil.copytree(demo_template.home.root, home.root, copy_function=copy)
    return Platform(home)


@pytest.fixture
def campaign(contest):
    return choose_campaign(contest, "demo")


@pytest.fixture
def script(contest, monkeypatch):
    return Script(contest, monkeypatch)


@pytest.fixture
def cup(contest):
    """Opens the campaign `cup`: the demo's, with some settings of some sections replaced."""

    def open_cup(**sections):
        manifest, pool = read_manifest(demo.CAMPAIGN, name="cup")
        values = manifest.model_dump()
        changed = {name: values.get(name, {}) | settings for name, settings in sections.items()}
        return open_campaign(contest, Manifest.model_validate(values | changed), pool)

    return open_cup


@pytest.fixture(scope="session")
def build(demo_template):
    return demo_template.baseline(choose_campaign(demo_template, "demo").manifest)


@pytest.fixture
def kubelet(kubernetes, in_cluster, build, tmp_path, monkeypatch):
    from tests.servers.kubelet import PODS, Kubelet, playing

    # This kubelet reports at once.
    monkeypatch.setattr("paddock.adapters.engines.cluster.engine.STATUS_LAG_S", 0.5)
    played = Kubelet(kubernetes, in_cluster().registry, build.runtime() / "bin" / "python", tmp_path)
    with playing(played, kubernetes):
        yield played
        in_cluster().engines.reap(keep=())
        assert not played.living() and not kubernetes.items(PODS)


@pytest.fixture
def one_script(build, tmp_path):
    """Makes the spec of an engine whose whole image is one script, in the real runtime."""
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")

    def make(platform, code="serve(100)", sandboxed=True, owner="owner", **settings):
        write_layer({"vllm/__init__.py": f"{FAULTY_ENGINE}\n{code}\n".encode()}, tmp_path / "layer.tar")
        digest = platform.registry.push_base(tmp_path / "layer.tar", {}, "test")
        host = HostFiles(build.runtime(), None, tmp_path / "no-cache")
        return EngineSpec(
            owner, USUAL, digest, lambda: host, lambda: model, "empty", USUAL.usual("cpu").but(**settings), sandboxed
        )

    return make
