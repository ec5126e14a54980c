"""What this machine is."""

import os
import platform
import re
import socket
from pathlib import Path

import psutil

from paddock.domain.engine import Hardware


def this_machine() -> Hardware:
    """An ARM processor gives no name for its model."""
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Hardware(node=socket.gethostname(), cpu_model=named and named[1], cpu_cores=len(os.sched_getaffinity(0)))


def has_avx2() -> bool:
    return platform.machine() == "x86_64" and "avx2" in Path("/proc/cpuinfo").read_text().split()


def compilers_at_once(bytes_each: float = 2.5e9) -> int:
    return min(len(os.sched_getaffinity(0)), max(1, int(psutil.virtual_memory().available / bytes_each)))
