"""Signals to everything below a process that we started."""

import time
from contextlib import suppress

import psutil

_STILL = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def below(root: psutil.Process) -> list[psutil.Process]:
    try:
        return root.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def freeze(root: psutil.Process) -> None:
    """Repeats until nothing runs, because a process may fork just before its signal arrives."""
    for _ in range(200):
        if not (running := [process for process in below(root) if _status(process) not in _STILL]):
            return
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        time.sleep(0.005)


def thaw(root: psutil.Process) -> None:
    for process in below(root):
        with suppress(psutil.NoSuchProcess):
            process.resume()


def kill(root: psutil.Process) -> None:
    """SIGKILL, since a frozen or hostile engine answers to nothing else, and it has nothing to save."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        if not (living := [process for process in below(root) if _status(process) != psutil.STATUS_ZOMBIE]):
            return
        for process in living:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def _status(process: psutil.Process) -> str:
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE
