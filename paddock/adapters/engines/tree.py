"""Everything below a process that we started: signals to it, and what it is doing."""

import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

Activity = dict[str, tuple[bytes, ...]]
"""Each thread's state, and how often it has left a processor."""

_DEAD = (b"Z", b"X")
_STILL = (b"T", b"t", *_DEAD)
_FIELDS = re.compile(rb"^(?:State|voluntary_ctxt_switches|nonvoluntary_ctxt_switches):\s+(\w+)", re.MULTILINE)


def below(root: psutil.Process) -> list[psutil.Process]:
    try:
        return root.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def activity(root: psutil.Process) -> Activity:
    """It stays the same for as long as nothing runs."""
    return {thread: doing for process in below(root) for thread, doing in _threads(process).items()}


def memory(root: psutil.Process) -> int:
    total = 0
    for process in below(root):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def freeze(root: psutil.Process) -> None:
    """Repeats until nothing has run between two looks, because a process may fork just before its signal arrives."""
    last, deadline = None, time.monotonic() + 3
    while time.monotonic() < deadline:
        seen = {process: _threads(process) for process in below(root)}
        running = [process for process, threads in seen.items() if not _all_in(threads, _STILL)]
        if not running and seen == last:
            return
        send(running, signal.SIGSTOP)
        last = seen
        time.sleep(0.002)


def thaw(root: psutil.Process) -> None:
    send(below(root), signal.SIGCONT)


def kill(root: psutil.Process) -> None:
    """SIGKILL, since a frozen or hostile engine answers to nothing else, and it has nothing to save."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        if not (living := [process for process in below(root) if not _all_in(_threads(process), _DEAD)]):
            return
        send(living, signal.SIGKILL)
        time.sleep(0.02)


def _threads(process: psutil.Process) -> Activity:
    """A process whose first thread has ended passes for a zombie, while its other threads run on."""
    found = {}
    with suppress(OSError):
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            with suppress(OSError):
                found[thread.name] = tuple(_FIELDS.findall((thread / "status").read_bytes()))
    return found


def _all_in(threads: Activity, states: tuple[bytes, ...]) -> bool:
    return all(doing[0] in states for doing in threads.values() if doing)
