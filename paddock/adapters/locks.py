"""Named locks between processes, and those on devices and engines. A process that is killed holds none."""

import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import sqlalchemy as sa

from paddock.adapters.ledger.database import Ledger
from paddock.domain.errors import Busy

RETRY_SECONDS = 15
DAEMON_SILENCE_SECONDS = 40


class Taken(Exception):
    """Someone else holds the lock."""


class Locks(ABC):
    @abstractmethod
    def held(self, name: str, *, shared: bool = False, wait: bool = True) -> AbstractContextManager[None]:
        """Holds a lock, or raises `Taken` unless it may `wait`. A holder that asks again waits like any other."""


class FileLocks(Locks):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def held(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / quote(name, safe="")).open("a") as file:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise Taken from None
            yield


class PostgresLocks(Locks):
    """Advisory locks in PostgreSQL. Each lock that is held takes a connection of its own."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @contextmanager
    def held(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
        key, kind = sa.func.hashtextextended(f"paddock/{name}", 0), "_shared" * shared
        take = sa.select(getattr(sa.func, f"pg_try_advisory_lock{kind}")(key))
        give_back = sa.select(getattr(sa.func, f"pg_advisory_unlock{kind}")(key))
        with self._ledger.glance() as db:
            try:
                # It polls, because Ctrl-C cannot interrupt a wait inside the driver.
                while not db.scalar(take):
                    if not wait:
                        raise Taken
                    time.sleep(0.05)
                yield
            finally:
                try:
                    db.scalar(give_back)
                except sa.exc.SQLAlchemyError:
                    db.invalidate()


class Device:
    def __init__(self, locks: Locks, name: str) -> None:
        self._locks, self._door, self._floor = locks, f"{name}.door", f"{name}.floor"

    @property
    def free_memory_bytes(self) -> int:
        return psutil.virtual_memory().available

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Takes the device alone. New users are turned away, and the current ones are waited for."""
        with self._locks.held(self._door), self._locks.held(self._floor):
            yield

    @contextmanager
    def shared(self, *, wait: bool = False) -> Iterator[None]:
        with ExitStack() as held:
            try:
                with self._locks.held(self._door, shared=True, wait=wait):
                    held.enter_context(self._locks.held(self._floor, shared=True))
            except Taken:
                raise Busy("A measurement has the device to itself. Try again shortly.", RETRY_SECONDS) from None
            yield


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
