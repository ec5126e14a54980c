"""The NVIDIA GPUs of this machine."""

import csv
import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paddock.adapters.processes import run_tool
from paddock.domain.errors import PlatformFault

DEV, DRIVER = Path("/dev"), Path("/proc/driver/nvidia/gpus")
_FOR_ALL = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
# The engines' wheels and images are built for CUDA 13.
LEAST_DRIVER = 580
VISIBLE = "CUDA_VISIBLE_DEVICES"
# An engine wants all but this share of a card, and a desktop takes less.
_IN_USE = 0.08
_FREED_S = 5
_FIELDS = "index,uuid,name,memory.total,memory.used,driver_version,compute_cap"


@dataclass(frozen=True)
class Gpu:
    """`minor` numbers its device file, which may differ from its `index`. `capability` is CUDA's, such as "9.0"."""

    index: int
    uuid: str
    model: str
    memory_gib: float
    minor: int
    driver: str = ""
    used_gib: float = 0
    capability: str = ""

    @property
    def is_in_use(self) -> bool:
        return self.used_gib > _IN_USE * self.memory_gib


def has_gpus() -> bool:
    """Whether this process may use any. A card that is listed and broken counts, so that its fault is shown."""
    try:
        return bool(shutil.which("nvidia-smi") and _visible([row[:2] for row in _listed()]))
    except PlatformFault:
        return False


def find_gpus(wanted: Sequence[str | int] | None = None) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves, or those of them with these indexes or UUIDs."""
    rows, found, minors = _listed(), {}, _minors()
    if unknown := [str(name) for name in wanted or () if not any(str(name) in row[:2] for row in rows)]:
        raise PlatformFault(f"cuda.gpus names {', '.join(unknown)}, which `nvidia-smi -L` does not list.")
    for index, uuid, model, mib, used, driver, capability in _visible(rows):
        if not (mib.isdigit() and used.isdigit()):
            raise PlatformFault(f"nvidia-smi gives no memory size for GPU {index}. MIG is not supported.")
        gpu = Gpu(int(index), uuid, model, int(mib) / 1024, minors.get(uuid, int(index)), driver)
        found[index] = found[uuid] = replace(gpu, used_gib=int(used) / 1024, capability=capability)
    if not (gpus := list(dict.fromkeys(found[str(name)] for name in wanted or found if str(name) in found))):
        hidden = f"CUDA_VISIBLE_DEVICES={os.environ.get(VISIBLE)} leaves no GPU" if rows else "nvidia-smi lists no GPU"
        raise PlatformFault(f'{hidden}. To use the CPU, set profile = "cpu" in paddock.toml.')
    return gpus


def require_idle(gpus: Sequence[Gpu]) -> None:
    """An engine beside another program would not start, or would be timed wrongly."""
    # The driver frees the memory of the engine before it a little after that has ended.
    deadline = time.monotonic() + _FREED_S
    while gpus and (gpu := next((each for each in find_gpus([g.uuid for g in gpus]) if each.is_in_use), None)):
        if time.monotonic() > deadline:
            raise PlatformFault(
                f"GPU {gpu.index} is in use: another program holds {gpu.used_gib:.1f} GiB of it. End that, or name "
                f"other cards in {VISIBLE}."
            )
        time.sleep(0.2)


def _listed() -> list[list[str]]:
    text = run_tool("Listing the GPUs", ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"])
    return [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if len(row) == _FIELDS.count(",") + 1]


def _visible(rows: list[list[str]]) -> list[list[str]]:
    """As CUDA reads it: each name is an index or the start of a UUID, and one that is neither ends the list."""
    if VISIBLE not in os.environ:
        return rows
    visible = []
    for name in map(str.strip, os.environ[VISIBLE].split(",")):
        named = [row for row in rows if name == row[0] or (name.startswith("GPU-") and row[1].startswith(name))]
        if len(named) != 1:
            break
        visible += named
    return visible


def device_files(gpus: Sequence[Gpu]) -> list[Path]:
    """All that a process needs in order to use these GPUs, and no other."""
    shared = [DEV / name for name in _FOR_ALL if (DEV / name).exists()]
    return [*shared, *(DEV / f"nvidia{gpu.minor}" for gpu in gpus)] if gpus else []


def require_device_files(gpus: Sequence[Gpu]) -> None:
    needed = dict.fromkeys([*(DEV / name for name in _FOR_ALL[:2]), *device_files(gpus)]) if gpus else {}
    if missing := [str(file) for file in needed if not os.access(file, os.R_OK | os.W_OK)]:
        raise PlatformFault(
            f"{', '.join(missing)} cannot be opened. Run `nvidia-modprobe -u -c=0`, which a sandbox cannot do, "
            "and check NVIDIA's driver and this user's groups."
        )


def _minors() -> dict[str, int]:
    about = (file.read_text() for file in DRIVER.glob("*/information"))
    found = (re.search(r"GPU UUID:\s*(\S+).*Device Minor:\s*(\d+)", text, re.DOTALL) for text in about)
    return {each[1]: int(each[2]) for each in found if each}
