"""Opening the ledger, and its transactions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from domain.errors import PlatformFault, Refused

MIGRATIONS = Path(__file__).with_name("migrations")
# Read from the file names, so that opening a ledger which is up to date does not import Alembic.
VERSIONS = sorted(file.name.partition("_")[0] for file in (MIGRATIONS / "versions").glob("[0-9]*.py"))


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        # With no bound on connections, a reader never queues behind writers that wait for the lock.
        url = sa.URL.create("sqlite", database=str(path))
        self._engine = sa.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
        sa.event.listen(self._engine, "connect", _configure)

    def read(self) -> AbstractContextManager[sa.Connection]:
        """One consistent view, which blocks nobody."""
        return self._transaction("BEGIN")

    def glance(self) -> AbstractContextManager[sa.Connection]:
        """For a single query, which needs no transaction."""
        return self._transaction(None)

    def write(self) -> AbstractContextManager[sa.Connection]:
        """Takes the write lock first, so what is read inside stays true until the commit."""
        return self._transaction("BEGIN IMMEDIATE")

    def migrate(self) -> None:
        if self.path.exists() and self._version() == VERSIONS[-1]:
            return
        from alembic import command
        from alembic.config import Config
        from filelock import FileLock

        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        # Switching a new file to WAL does not wait for SQLite's own locks.
        with FileLock(self.path.with_suffix(".lock")), self.write() as connection:
            connection_version = _version(connection)
            if connection_version not in (None, *VERSIONS):
                raise Refused(f"{self.path} has format {connection_version}, from a newer Paddock. Upgrade Paddock.")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def _version(self) -> str | None:
        try:
            with self.read() as connection:
                return _version(connection)
        except PlatformFault:
            return None

    @contextmanager
    def _transaction(self, begin: str | None) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                if begin:
                    connection.exec_driver_sql(begin)
                yield connection
                connection.commit()
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DatabaseError as error:
            raise PlatformFault(f"The ledger {self.path} cannot be used: {error.orig}.") from error


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
