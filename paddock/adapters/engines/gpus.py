"""The NVIDIA GPUs of this machine."""

import csv
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from paddock.adapters.processes import run_tool
from paddock.domain.errors import PlatformFault

DEV, DRIVER = Path("/dev"), Path("/proc/driver/nvidia/gpus")
_FOR_ALL = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
# vLLM's wheel and image are built for CUDA 13.
LEAST_DRIVER = 580


@dataclass(frozen=True)
class Gpu:
    """`minor` numbers its device file, which may differ from its `index`."""

    index: int
    uuid: str
    model: str
    memory_gib: float
    minor: int
    driver: str = ""


def find_gpus(wanted: Sequence[str | int] | None = None) -> list[Gpu]:
    """All, or those with these indexes or UUIDs."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.total,driver_version", "--format=csv,noheader,nounits"]
    rows = csv.reader(run_tool("Listing the GPUs", query).splitlines(), skipinitialspace=True)
    found, minors = {}, _minors()
    for index, uuid, model, mib, driver in (row for row in rows if len(row) == 5):
        if not mib.isdigit():
            raise PlatformFault(f"nvidia-smi gives no memory size for GPU {index}. MIG is not supported.")
        found[index] = found[uuid] = Gpu(int(index), uuid, model, int(mib) / 1024, minors.get(uuid, int(index)), driver)
    if not found:
        raise PlatformFault('nvidia-smi lists no GPU. Set profile = "cpu" in paddock.toml.')
    if unknown := [str(name) for name in wanted or () if str(name) not in found]:
        raise PlatformFault(f"cuda.gpus names {', '.join(unknown)}, which `nvidia-smi -L` does not list.")
    return list(dict.fromkeys(found[str(name)] for name in wanted or found))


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
