"""Named locks between processes. A process that is killed holds none."""

import fcntl
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from paddock.adapters.ledger.database import Ledger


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
        take, give_back = (sa.select(getattr(sa.func, f"pg_{verb}{kind}")(key)) for verb in _VERBS)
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


_VERBS = ("try_advisory_lock", "advisory_unlock")
