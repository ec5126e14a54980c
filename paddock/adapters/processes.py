"""Other processes: running a tool to its end, and knowing a process again by more than its id."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import psutil

from paddock.domain.errors import PlatformFault

INTERPRETER = Path(sys.executable).resolve()


def require(program: str) -> str:
    if path := shutil.which(program):
        return path
    raise PlatformFault(f"{program} is not installed. Run `paddock doctor` to see how to get it.")


def run_tool(
    what: str, command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    result = subprocess.run(
        [require(str(command[0])), *command[1:]],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        tail = "\n".join(result.stdout.strip().splitlines()[-15:])
        raise PlatformFault(f"{what} failed with exit code {result.returncode}:\n{tail}")
    return result.stdout


def identity(pid: int) -> str:
    """A name for a process that is never reused: its id, its start time and the machine's boot."""
    started = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    return f"{pid}:{started}:{_this_machine()}"


def is_here(known_as: str) -> bool:
    """Whether the identity is from this machine and container. `find` cannot see any other."""
    return known_as.endswith(f":{_this_machine()}")


def find(known_as: str | None) -> psutil.Process | None:
    """The living process with this identity."""
    if known_as is None:
        return None
    try:
        process = psutil.Process(int(known_as.partition(":")[0]))
        return process if identity(process.pid) == known_as and process.status() != psutil.STATUS_ZOMBIE else None
    except (psutil.Error, OSError):
        return None


def this_boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@cache
def _this_machine() -> str:
    return f"{this_boot()}:{Path('/proc/self/ns/pid').stat().st_ino}"
