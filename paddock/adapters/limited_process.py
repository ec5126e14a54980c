"""Runs a generator in a child process whose CPU time and memory are limited."""

import gc
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from paddock.domain.errors import PlatformFault

Limit = Literal["time", "memory"]

_OUT_OF_MEMORY = 3
# A stack that overflows ends a process with SIGSEGV, and an allocation that Python cannot do without with SIGABRT.
_LIMITS: dict[int, Limit] = {
    -signal.SIGXCPU: "time",
    _OUT_OF_MEMORY: "memory",
    -signal.SIGSEGV: "memory",
    -signal.SIGABRT: "memory",
}


@dataclass(frozen=True)
class Outcome:
    """What the generator yielded, and the limit that stopped it, if one did."""

    items: list[Any]
    limit: Limit | None


def run_limited(work: Callable[[], Iterator[object]], cpu_seconds: int, memory_bytes: int) -> Outcome:
    """`work` and what it yields are pickled. Time spent waiting for a core does not count."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "work").write_bytes(pickle.dumps(work))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, scratch, str(cpu_seconds), str(memory_bytes)],
            env={**os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as child:
            try:
                code, complaint = _wait(child, cpu_seconds)
            finally:
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)
        if code and code not in _LIMITS:
            cause = "".join(complaint.decode(errors="replace").strip().splitlines()[-1:])
            raise PlatformFault(f"A child process failed with exit code {code}. {cause}".strip())
        items = sorted(Path(scratch).glob("*.item"), key=lambda file: int(file.stem))
        return Outcome([pickle.loads(file.read_bytes()) for file in items], _LIMITS.get(code))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error in the child came from its memory limit. Python's parser raises MemoryError for depth too."""
    peak_kb = re.findall(r"VmPeak:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    is_near = int(peak_kb) * 1024 > resource.getrlimit(resource.RLIMIT_AS)[0] / 2
    return is_near and any(isinstance(each, MemoryError | SystemError) for each in (error, error.__context__))


def _wait(child: subprocess.Popen[bytes], cpu_seconds: int) -> tuple[int, bytes]:
    """The kernel limits each process alone, so the time of the child and the tools that it runs is added up here."""
    watched = psutil.Process(child.pid)
    while True:
        with suppress(subprocess.TimeoutExpired):
            complaint = child.communicate(timeout=0.2)[1]
            return child.returncode, complaint
        with suppress(psutil.NoSuchProcess):
            if sum(sum(each.cpu_times()[:4]) for each in (watched, *watched.children())) > cpu_seconds:
                return -signal.SIGXCPU, b""


def _work(scratch: Path, cpu_seconds: int, memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    # At its usual pace, the collector spends a third of the time on imports and syntax trees that are still in use.
    gc.set_threshold(100_000)
    try:
        for number, item in enumerate(pickle.loads((scratch / "work").read_bytes())()):
            # By rename, so that a child which is stopped leaves no half of an item.
            (scratch / "next").write_bytes(pickle.dumps(item))
            (scratch / "next").rename(scratch / f"{number}.item")
    except Exception as error:
        if isinstance(error, MemoryError) or is_out_of_memory(error):
            os._exit(_OUT_OF_MEMORY)
        raise


if __name__ == "__main__":
    _work(Path(sys.argv[1]), *map(int, sys.argv[2:]))
