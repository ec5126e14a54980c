"""Who may use the device now. These are file locks, so a process that is killed holds none."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from domain.errors import Busy

RETRY_SECONDS, DAEMON_SILENCE_SECONDS = 15, 20


class Device:
    def __init__(self, root: Path) -> None:
        self._folder = root / "locks"

    @property
    def free_memory_bytes(self) -> int:
        return psutil.virtual_memory().available

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Turns new users away, and then waits for those under way."""
        with self._locked("door", fcntl.LOCK_EX), self._locked("floor", fcntl.LOCK_EX):
            yield

    @contextmanager
    def shared(self, *, wait: bool = False) -> Iterator[None]:
        with ExitStack() as held:
            try:
                with self._locked("door", fcntl.LOCK_SH if wait else fcntl.LOCK_SH | fcntl.LOCK_NB):
                    held.enter_context(self._locked("floor", fcntl.LOCK_SH))
            except BlockingIOError:
                raise Busy("A measurement has the device to itself. Try again shortly.", RETRY_SECONDS) from None
            yield

    @contextmanager
    def present(self) -> Iterator[None]:
        """Held by each process that wants deployed engines to keep running."""
        with self._locked("present", fcntl.LOCK_SH):
            yield

    def note_daemon(self, alive: bool = True) -> None:
        """A daemon that Paddock did not start holds no lock, so its sensor says that it is there."""
        self._folder.mkdir(exist_ok=True)
        (self._folder / "daemon").touch()
        if not alive:
            os.utime(self._folder / "daemon", (0, 0))

    @property
    def is_deserted(self) -> bool:
        with suppress(FileNotFoundError):
            if time.time() - (self._folder / "daemon").stat().st_mtime < DAEMON_SILENCE_SECONDS:
                return False
        try:
            with self._locked("present", fcntl.LOCK_EX | fcntl.LOCK_NB):
                return True
        except BlockingIOError:
            return False

    @contextmanager
    def _locked(self, name: str, mode: int) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        with (self._folder / name).open("a") as file:
            fcntl.flock(file, mode)
            yield
