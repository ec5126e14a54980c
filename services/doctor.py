"""What this machine lacks, and how to get it."""

import os
import platform
import shutil
import sysconfig
from pathlib import Path

import psutil

from domain.errors import PaddockError
from domain.frozen import Frozen
from resources.baseline.kernels import has_avx2
from resources.engines.sandbox import sandbox_problem
from resources.home import Home

MEMORY_GB, DISK_GB = 8, 5


class Finding(Frozen):
    name: str
    ok: bool
    found: str
    fix: str | None = None


def examine(home: Home) -> list[Finding]:
    memory = psutil.virtual_memory().available / 1e9
    headers = Path(sysconfig.get_path("include"), "Python.h")
    linux = platform.system() == "Linux"
    problem = sandbox_problem() if linux else "bubblewrap needs Linux"
    sandbox_fix = (
        "Install bubblewrap (`apt install bubblewrap`), and allow unprivileged user namespaces. "
        "Until then only the bundled patches run."
    )
    return [
        _finding("processor", linux and has_avx2(), platform.platform(), "Use Linux on x86-64 with AVX2."),
        _finding("memory", memory >= MEMORY_GB, f"{memory:.0f} GB free", f"Two engines need {MEMORY_GB} GB."),
        _program("git"),
        _program("g++"),
        _finding("Python headers", headers.exists(), str(headers), "Install them (`apt install python3-dev`)."),
        _finding("sandbox", problem is None, problem or "bubblewrap works", sandbox_fix),
        _folder("home", home.root, "PADDOCK_HOME", 1),
        _folder("cache", home.cache, "PADDOCK_CACHE", DISK_GB),
        _settings(home),
    ]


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


def _settings(home: Home) -> Finding:
    try:
        home.settings()
    except (PaddockError, OSError) as error:
        return _finding("settings", False, str(error), "Correct paddock.toml, or delete it.")
    return _finding("settings", True, "paddock.toml is valid, or absent", "")
