"""Opening the ledger, and its transactions. Both databases have one writer at a time, and readers that never wait."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger import schema
from paddock.domain.errors import PlatformFault, Refused

# Never a likely user's name: Dagster's tables would go to the schema that is named like its user.
SCHEMA = "paddock_ledger"
_SESSION = {
    # A schema of its own, because Dagster may keep its tables, and an `alembic_version`, in the same database.
    "search_path": SCHEMA,
    "TimeZone": "UTC",
    "lock_timeout": "60s",
    # With these, the locks of a machine that vanished are freed.
    "idle_in_transaction_session_timeout": "10min",
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
MIGRATIONS = Path(__file__).with_name("migrations")
# Read from the file names, so that opening a ledger which is up to date does not import Alembic.
VERSIONS = sorted(file.name.partition("_")[0] for file in (MIGRATIONS / "versions").glob("[0-9]*.py"))


@dataclass(frozen=True)
class Dialect:
    """What differs between databases. `reading` and `writing` begin a transaction, which the driver never does."""

    engine: sa.Engine
    reading: str
    writing: str


def sqlite(path: Path) -> Dialect:
    # With no bound on connections, a reader never queues behind writers that wait for the lock.
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
    sa.event.listen(engine, "connect", _configure_sqlite)
    return Dialect(engine, "BEGIN", "BEGIN IMMEDIATE")


def postgresql(url: str) -> Dialect:
    options = " ".join(f"-c {name}={value}" for name, value in _SESSION.items())
    engine = sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg2"),
        connect_args={"options": options, "connect_timeout": 10, "application_name": "paddock", "keepalives_idle": 30},
        isolation_level="AUTOCOMMIT",
        max_overflow=-1,
        pool_pre_ping=True,
    )
    sa.event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
    # Each statement after the lock sees what the writer before has committed.
    writing = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('paddock'), 0)"
    return Dialect(engine, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", writing)


def _configure_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _without_nul(_db: Any, _cursor: Any, statement: str, parameters: Any, *_: Any) -> tuple[str, Any]:
    """The statement's values without NUL characters, which PostgreSQL's text cannot hold."""

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: clean(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(clean, value))
        return value.replace("\0", "\ufffd") if isinstance(value, str) else value

    return statement, clean(parameters)


class Ledger:
    def __init__(self, location: Path | str) -> None:
        """Opens a SQLite file, or a PostgreSQL URL with no password in it."""
        self.location = str(location)
        self.is_shared = self.location.startswith("postgresql://")
        self._dialect = postgresql(self.location) if self.is_shared else sqlite(Path(location))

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
        from filelock import FileLock

        # Switching a new file to WAL does not wait for SQLite's own locks.
        with (
            nullcontext() if self.is_shared else FileLock(Path(self.location).with_suffix(".lock")),
            self.write() as db,
        ):
            if self.is_shared and db.exec_driver_sql("SELECT current_schema()").scalar() is None:
                db.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")
            if (found := _version(db)) not in (None, *VERSIONS):
                raise Refused(f"{self.location} has format {found}, from a newer Paddock. Upgrade Paddock.")
            if found:
                upgrade(db, "head")
            else:
                schema.create(db, VERSIONS[-1])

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


def upgrade(db: sa.Connection, version: str, **options: str) -> None:
    """`options` are Alembic's."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    for name, value in {"script_location": str(MIGRATIONS), **options}.items():
        config.set_main_option(name, value.replace("%", "%%"))
    command.upgrade(config, version)


def _version(db: sa.Connection) -> str | None:
    if not sa.inspect(db).has_table("alembic_version"):
        return None
    return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
