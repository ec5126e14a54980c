"""Whether any process on this machine still wants its engines."""

import os
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from paddock.adapters.locking.locks import FileLocks, Taken

DAEMON_SILENCE_SECONDS = 40


class EngineUsers:
    def __init__(self, folder: Path) -> None:
        self._locks, self._daemon = FileLocks(folder), folder / "daemon"

    def held(self) -> AbstractContextManager[None]:
        return self._locks.held("present", shared=True)

    def note_daemon(self, alive: bool = True) -> None:
        """Records that a daemon is alive. One that Paddock did not start holds no lock, so its sensor says so."""
        self._daemon.parent.mkdir(parents=True, exist_ok=True)
        self._daemon.touch()
        if not alive:
            os.utime(self._daemon, (0, 0))

    @property
    def is_deserted(self) -> bool:
        with suppress(FileNotFoundError):
            if time.time() - self._daemon.stat().st_mtime < DAEMON_SILENCE_SECONDS:
                return False
        try:
            with self._locks.held("present", wait=False):
                return True
        except Taken:
            return False
