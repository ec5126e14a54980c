"""Opening the ledger, and its transactions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import sqlalchemy as sa

from paddock.adapters.ledger import dialects
from paddock.domain.errors import PlatformFault, Refused

MIGRATIONS = Path(__file__).with_name("migrations")
# Read from the file names, so that opening a ledger which is up to date does not import Alembic.
VERSIONS = sorted(file.name.partition("_")[0] for file in (MIGRATIONS / "versions").glob("[0-9]*.py"))


class Ledger:
    def __init__(self, location: Path | str) -> None:
        """Opens a SQLite file, or a PostgreSQL URL with no password in it."""
        self.location = str(location)
        self.is_shared = self.location.startswith("postgresql://")
        self._dialect = dialects.postgresql(self.location) if self.is_shared else dialects.sqlite(Path(location))

    @property
    def exists(self) -> bool:
        return self.is_shared or Path(self.location).exists()

    def read(self) -> AbstractContextManager[sa.Connection]:
        """A transaction with one consistent view, which blocks nobody."""
        return self._transaction(self._dialect.reading)

    def glance(self) -> AbstractContextManager[sa.Connection]:
        """A connection for a single query, which needs no transaction."""
        return self._transaction(None)

    def write(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that takes the write lock first, so what is read inside stays true until the commit."""
        return self._transaction(self._dialect.writing)

    def dry_run(self) -> AbstractContextManager[sa.Connection]:
        """A transaction like `write`, which is then rolled back."""
        return self._transaction(self._dialect.writing, end="ROLLBACK")

    def migrate(self) -> None:
        if self.exists and self._version() == VERSIONS[-1]:
            return
        from alembic import command
        from alembic.config import Config
        from filelock import FileLock

        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        # Switching a new file to WAL does not wait for SQLite's own locks.
        with (
            nullcontext() if self.is_shared else FileLock(Path(self.location).with_suffix(".lock")),
            self.write() as db,
        ):
            if self.is_shared and db.exec_driver_sql("SELECT current_schema()").scalar() is None:
                db.exec_driver_sql(f"CREATE SCHEMA {dialects.SCHEMA}")
            if (found := _version(db)) not in (None, *VERSIONS):
                raise Refused(f"{self.location} has format {found}, from a newer Paddock. Upgrade Paddock.")
            config.attributes["connection"] = db
            command.upgrade(config, "head")

    def _version(self) -> str | None:
        try:
            with self.read() as db:
                return _version(db)
        except PlatformFault:
            if self.is_shared:
                raise
            return None

    @contextmanager
    def _transaction(self, begin: str | None, end: str = "COMMIT") -> Iterator[sa.Connection]:
        try:
            with self._dialect.engine.connect() as db:
                try:
                    if begin:
                        db.exec_driver_sql(begin)
                    yield db
                    if begin:
                        db.exec_driver_sql(end)
                except BaseException:
                    with suppress(sa.exc.SQLAlchemyError):
                        db.exec_driver_sql("ROLLBACK")
                    raise
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0].rstrip(".")
            way_out = " Check PGPASSWORD." if "password" in cause else ""
            raise PlatformFault(f"The ledger {self.location} cannot be used: {cause}.{way_out}") from error


def _version(db: sa.Connection) -> str | None:
    if not sa.inspect(db).has_table("alembic_version"):
        return None
    return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
