"""What this machine lacks or cannot reach, and how to get it."""

import os
import platform
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from paddock.adapters.engines.sandbox import sandbox_problem
from paddock.adapters.home import Home
from paddock.adapters.ledger import counters
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.settings import Settings
from paddock.adapters.vllm.build.kernels import has_avx2
from paddock.adapters.webhook import URL, Webhook
from paddock.domain.errors import PaddockError
from paddock.domain.frozen import Frozen
from paddock.services.platform import Platform
from paddock.services.sites import Site, site_of

MEMORY_GB = 8


class Finding(Frozen):
    name: str
    ok: bool
    found: str
    fix: str | None = None


def examine(home: Home) -> list[Finding]:
    read = _tried("settings", "Correct paddock.toml, or delete it.", lambda: f"profile {home.settings().profile}")
    site = site_of(home.settings() if read.ok else Settings())
    return [
        *(_machine(site) if site.local else ()),
        _program("git"),
        _folder("home", home.root, "PADDOCK_HOME", 1),
        _folder("cache", home.cache, "PADDOCK_CACHE", site.cache_gb),
        read,
        *_connections(home, site),
    ]


def _machine(site: Site) -> Iterator[Finding]:
    memory = psutil.virtual_memory().available / 1e9
    headers = Path(sysconfig.get_path("include"), "Python.h")
    linux = platform.system() == "Linux"
    problem = sandbox_problem() if linux else "bubblewrap needs Linux"
    sandbox_fix = (
        "Install bubblewrap (`apt install bubblewrap`), and allow unprivileged user namespaces. "
        "Until then only the bundled patches run."
    )
    yield _finding("processor", linux and has_avx2(), platform.platform(), "Use Linux on x86-64 with AVX2.")
    yield _finding("memory", memory >= MEMORY_GB, f"{memory:.0f} GB free", f"Two engines need {MEMORY_GB} GB.")
    yield _program("g++")
    yield _finding("Python headers", headers.exists(), str(headers), "Install them (`apt install python3-dev`).")
    yield _finding("sandbox", problem is None, problem or "bubblewrap works", sandbox_fix)
    if site.has_gpus:
        fix = "Install NVIDIA's driver, or correct [cuda] in paddock.toml."
        yield _tried("GPUs", fix, lambda: ", ".join(gpu.model for gpu in site.gpus))


def _connections(home: Home, site: Site) -> Iterator[Finding]:
    """Each is tried on its own, so that one run names all that is wrong. An analyst's bucket is only read."""
    settings = site.settings
    if settings.ledger:
        ledger = Ledger(settings.ledger.url)

        def write() -> str:
            ledger.migrate()
            with ledger.write() as db:
                counters.save(db, "doctor", 1)
            return f"{ledger.location} can be written"

        yield (reached := _tried("ledger", "Check [ledger] in paddock.toml, and PGPASSWORD.", write))
    if settings.s3:
        from paddock.adapters.bucket import Bucket

        bucket, writing = Bucket(settings.s3), settings.ledger is not None
        found = f"{bucket.url()} can be listed" + ", written, read and deleted from" * writing
        yield _checked("object store", "Check [s3] in paddock.toml.", lambda: bucket.check(writing=writing), found)
    if settings.registry:
        from paddock.adapters.images.remote_registry import RemoteRegistry

        registry, found = RemoteRegistry(settings.registry, home.cache), f"{settings.registry.repository} takes pushes"
        yield _checked("registry", "Check [registry] in paddock.toml.", registry.check, found)
    if not site.local and reached.ok:
        from paddock.adapters.engines.cluster.launcher import ClusterLauncher

        launcher = Platform(home).engines
        assert isinstance(launcher, ClusterLauncher)
        yield from (Finding(name=name, ok=not fix, found=found, fix=fix) for name, found, fix in launcher.examine())
    if os.environ.get(URL):
        yield _tried("webhook", f"Correct {URL}.", _reach_webhook)


def _reach_webhook() -> str:
    if webhook := Webhook.from_environment():
        webhook.post(b'{"type": "ping", "id": "ping", "text": "paddock doctor reached this webhook."}')
    return "it took a ping"


def _tried(name: str, fix: str, find: Callable[[], str]) -> Finding:
    try:
        return _finding(name, True, find(), fix)
    except (PaddockError, OSError) as error:
        return _finding(name, False, str(error), fix)


def _checked(name: str, fix: str, check: Callable[[], None], found: str) -> Finding:
    def find() -> str:
        check()
        return found

    return _tried(name, fix, find)


def _finding(name: str, ok: bool, found: str, fix: str) -> Finding:
    return Finding(name=name, ok=ok, found=found, fix=None if ok else fix)


def _program(name: str) -> Finding:
    path = shutil.which(name)
    return _finding(name, path is not None, path or "not installed", f"Install it (`apt install {name}`).")


def _folder(name: str, folder: Path, variable: str, needed_gb: int) -> Finding:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free / 1e9
    ok = existing.is_dir() and os.access(existing, os.W_OK) and free >= needed_gb
    fix = f"Set {variable} to a writable folder with {needed_gb} GB free."
    return _finding(name, ok, f"{folder}, {free:.0f} GB free", fix)
