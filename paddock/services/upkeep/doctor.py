"""What this machine lacks or cannot reach, and how to get it."""

import os
import platform
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

from paddock.adapters.clock import now
from paddock.adapters.engines import sandbox
from paddock.adapters.engines.sandbox import sandbox_problem
from paddock.adapters.gpus import LEAST_DRIVER, require_device_files
from paddock.adapters.hardware import has_avx2
from paddock.adapters.home import Home
from paddock.adapters.hub import Hub
from paddock.adapters.ledger import counters, models
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.servers import USUAL
from paddock.adapters.settings import Settings
from paddock.adapters.webhook import URL, Webhook
from paddock.domain.arena import capacity
from paddock.domain.contest.manifest import Manifest
from paddock.domain.errors import PaddockError, Refused
from paddock.domain.frozen import Frozen
from paddock.services.arena.engines import CONTROL_MODEL, limits_for_admission
from paddock.services.contest.campaigns import list_campaigns
from paddock.services.contest.engines import cannot_run
from paddock.services.contest.memory import require_fit
from paddock.services.platform import Platform
from paddock.services.sites import Site, site_of

MEMORY_GB = 8
DRIVER_FIX = f"Install NVIDIA's driver {LEAST_DRIVER} or later, which vLLM's build for CUDA 13 needs."
NVCC_FIX = (
    "Install the CUDA 13 toolkit in /usr/local/cuda, since FlashInfer compiles its sampler. "
    'Or set VLLM_USE_FLASHINFER_SAMPLER = "0" in engine.environment and arena_engine.environment.'
)


class Finding(Frozen):
    name: str
    ok: bool
    found: str
    fix: str | None = None


def examine(home: Home) -> list[Finding]:
    read = _tried("settings", "Correct paddock.toml, or delete it.", lambda: f"profile {home.settings().profile}")
    site = site_of(home.settings() if read.ok else Settings())
    findings = [
        *(_machine(site) if site.local else ()),
        _program("git"),
        _folder("home", home.root, "PADDOCK_HOME", 1),
        _folder("cache", home.cache, "PADDOCK_CACHE", site.cache_gb),
        read,
        *_downloads(home),
        *_connections(home, site),
    ]
    failed = {finding.name for finding in findings if not finding.ok}
    has_ledger = site.settings.ledger or (home.root / "ledger.sqlite").exists()
    if has_ledger and not failed & {"settings", "ledger", "GPUs"}:
        try:
            findings += _memory_plans(Platform(home))
        except PaddockError as error:
            findings.append(_finding("memory plans", False, str(error), "Mend that, and run the doctor again."))
    return findings


def _memory_plans(platform: Platform) -> Iterator[Finding]:
    def planned(manifest: Manifest) -> str:
        if problem := cannot_run(platform, manifest):
            raise Refused(problem)
        return str(require_fit(platform, manifest))

    for campaign in list_campaigns(platform):
        if campaign.is_open(now()):
            fix = "Close it, and open a campaign that fits."
            yield _tried(f"campaign {campaign.name}", fix, partial(planned, campaign.manifest))
    with platform.ledger.read() as db:
        room, active = limits_for_admission(platform, db), models.with_status(db, *capacity.ACTIVE)
    used = room.memory_of(each for model in active if capacity.holds_room(model) for each in model.facts.served)
    found = f"its models take {used:.1f} GiB of {room.memory_gib:.1f}"
    yield _finding("arena", used <= room.memory_gib + 1e-6, found, "Tear a model down, or give the arena more memory.")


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
        found = _tried("GPUs", fix, lambda: ", ".join(f"{g.model} ({g.memory_gib:.1f} GiB)" for g in site.gpus))
        yield found
        yield from _cuda(site) if found.ok else ()


def _cuda(site: Site) -> Iterator[Finding]:
    driver = site.gpus[0].driver
    major = driver.partition(".")[0]
    yield _finding("driver", major.isdigit() and int(major) >= LEAST_DRIVER, driver, DRIVER_FIX)
    fix = "Run `nvidia-modprobe -u -c=0` after each boot, and check this user's groups."
    yield _tried("device files", fix, lambda: require_device_files(site.gpus), "they can be opened")
    nvcc = shutil.which("nvcc", path=sandbox.GPU_PATH)
    is_needed = site.settings.arena_engine.environment.get("VLLM_USE_FLASHINFER_SAMPLER") != "0"
    yield _finding("nvcc", bool(nvcc) or not is_needed, nvcc or f"not in {sandbox.GPU_PATH}", NVCC_FIX)


def _downloads(home: Home) -> Iterator[Finding]:
    version, repo = USUAL.releases.pinned, CONTROL_MODEL[0]
    fix = "Check the network, or set {} to a mirror."
    found = f"it has {USUAL.title} {version}"
    yield _tried("package index", fix.format("PIP_INDEX_URL"), lambda: USUAL.releases.find_archive(version), found)
    yield _tried("hub", fix.format("HF_ENDPOINT"), lambda: Hub(home.cache).pin(repo, "main"), f"it has {repo}")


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
        yield _tried("object store", "Check [s3] in paddock.toml.", lambda: bucket.check(writing=writing), found)
    if settings.registry:
        from paddock.adapters.images.remote_registry import RemoteRegistry

        registry, found = RemoteRegistry(settings.registry, home.cache), f"{settings.registry.repository} takes pushes"
        yield _tried("registry", "Check [registry] in paddock.toml.", registry.check, found)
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


def _tried(name: str, fix: str, attempt: Callable[[], object], found: str | None = None) -> Finding:
    """If the attempt succeeds, the finding says `found`, or else what the attempt returned."""
    try:
        result = attempt()
    except (PaddockError, OSError) as error:
        return _finding(name, False, str(error), fix)
    return _finding(name, True, found or str(result), fix)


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
