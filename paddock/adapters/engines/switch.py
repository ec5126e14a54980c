"""Thaws and freezes an engine ten times a second, and tells what its processes did in between."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from paddock.adapters.engines import tree

# The priority of an engine that is timed, as `nice` counts it. Only root, or a raised RLIMIT_NICE, can give it.
NICENESS = -15


class Switch:
    """For an engine that cannot be frozen or looked into, such as a pod or a URL.

    `stolen_s` is how long an engine has run while it should have been frozen.
    """

    stolen_s = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        """The block in which the other methods are used. The engine is frozen before it, and after it."""
        yield

    def thaw(self) -> None: ...

    def freeze(self) -> None:
        """Takes a fraction of a millisecond. `settle` must follow, once the engine's clock has stopped."""

    def settle(self) -> None: ...

    def is_computing(self) -> bool:
        return True

    def pin(self, core: int | None) -> int | None:
        """Keeps the engine's busiest thread on this core, or else on the one that it has. Returns the core."""
        return None

    def waited_s(self) -> float | None:
        """How long the engine's busiest thread has been ready to run and had no core."""
        return None


class ProcessSwitch(Switch):
    """For the processes below `root`."""

    def __init__(self, root: psutil.Process) -> None:
        self._root, self._known = root, tree.below(root)
        self._undo = ExitStack()
        self._at_start = self._at_rest = self._cpu_s()
        self._waited_at_start = {process: _waited_s(process) for process in self._known}

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self._undo as undo:
            undo.callback(tree.freeze, self._root)
            # Whoever reads the replies must not wait for the engine.
            _favour([0], [], undo)
            with suppress(psutil.Error):
                threads = [thread.id for process in self._known for thread in process.threads()]
                _favour(threads, self._known, undo)
            yield
            self._count_stolen()

    def thaw(self) -> None:
        self._count_stolen()
        tree.send(self._known, signal.SIGCONT)

    def freeze(self) -> None:
        tree.send(self._known, signal.SIGSTOP)

    def settle(self) -> None:
        """A process that is new has missed its signal, so all that it did until now counts as stolen."""
        began = time.perf_counter()
        if set(tree.below(self._root)) - set(self._known):
            tree.freeze(self._root)
            self._known = tree.below(self._root)
            self.stolen_s += time.perf_counter() - began
        self._at_rest = self._cpu_s()

    def is_computing(self) -> bool:
        """Whether the main thread of the busiest process is running. One that has ended waits for nothing."""
        with suppress(psutil.NoSuchProcess, ValueError):
            return self._busiest().status() not in (psutil.STATUS_SLEEPING, psutil.STATUS_DISK_SLEEP)
        return True

    def pin(self, core: int | None) -> int | None:
        """An engine that has chosen its own cores keeps them."""
        with suppress(psutil.Error, OSError, ValueError):
            if os.sched_getaffinity((busiest := self._busiest()).pid) == (usual := os.sched_getaffinity(0)):
                self._undo.callback(_allow, busiest, usual)
                _allow(busiest, {core := busiest.cpu_num() if core is None else core})
        return core

    def waited_s(self) -> float | None:
        with suppress(ValueError):
            return max(_waited_s(busiest := self._busiest()) - self._waited_at_start.get(busiest, 0), 0)
        return None

    def _busiest(self) -> psutil.Process:
        """In this replay or, before that has begun, in its life."""
        used = self._cpu_s()
        return max(used, key=lambda process: (used[process] - self._at_start.get(process, 0), used[process]))

    def _count_stolen(self) -> None:
        used = self._cpu_s()
        self.stolen_s += sum(seconds - self._at_rest.get(process, seconds) for process, seconds in used.items())
        self._at_rest = used

    def _cpu_s(self) -> dict[psutil.Process, float]:
        used = {}
        for process in self._known:
            with suppress(OSError):
                # Linux's id for a process's CPU clock, which is exact where /proc counts in hundredths of a second.
                used[process] = time.clock_gettime(~process.pid << 3 | 2)
        return used


def _favour(threads: list[int], processes: list[psutil.Process], undo: ExitStack) -> None:
    """Linux first shares the cores among sessions, each by its `autogroup`, and then among a session's threads."""

    def set_thread(thread: int, niceness: int) -> None:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, niceness)

    def set_session(process: psutil.Process, niceness: int) -> None:
        with suppress(OSError):
            if process.is_running():
                Path(f"/proc/{process.pid}/autogroup").write_text(str(niceness))

    usual = os.getpriority(os.PRIO_PROCESS, 0)
    for thread in threads:
        undo.callback(set_thread, thread, usual)
        set_thread(thread, NICENESS)
    for process in processes:
        undo.callback(set_session, process, 0)
        set_session(process, NICENESS)


def _allow(process: psutil.Process, cores: set[int]) -> None:
    """For its main thread alone."""
    with suppress(psutil.Error, OSError):
        process.cpu_affinity(list(cores))


def _waited_s(process: psutil.Process) -> float:
    with suppress(OSError):
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9
    return 0
