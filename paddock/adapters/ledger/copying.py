"""The ledger as a whole: copies of it, and the hashes in it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from paddock.adapters.ledger import schema
from paddock.adapters.ledger.database import Ledger
from paddock.domain.errors import PlatformFault


def snapshot(ledger: Ledger, target: Path) -> None:
    """One moment of a SQLite ledger, with no claim or lease: the copy's home must never end the original's engines."""
    try:
        with closing(sqlite3.connect(ledger.location)) as source, closing(sqlite3.connect(target)) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            if (found := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(found)
            copy.executescript("DELETE FROM leases; DELETE FROM holds; DELETE FROM claims")
    except sqlite3.Error as error:
        raise PlatformFault(f"The ledger {ledger.location} cannot be copied to {target}: {error}.") from None


def is_new(db: sa.Connection) -> bool:
    """Whether the ledger holds nothing that anyone put in. A new one has the arena `default`."""
    given = (schema.campaigns, schema.submissions, schema.votes, schema.imports, schema.payments, schema.keys)
    named = db.scalar(sa.select(sa.func.count()).where(schema.arenas.c.name != "default"))
    return not named and not any(db.execute(table.select().limit(1)).first() for table in given)


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    """Fills a new ledger on PostgreSQL from one of the same format on SQLite."""
    for table in reversed(schema.metadata.sorted_tables):
        target.execute(table.delete())
    for table in schema.metadata.sorted_tables:
        # In the order of writing, since a row may refer to an earlier one of its table.
        for rows in source.execute(table.select().order_by(sa.text("rowid"))).mappings().partitions(10_000):
            target.execute(table.insert(), [dict(row) for row in rows])
        if (counted := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, counted.name)
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(counted))))


def texts(db: sa.Connection) -> Iterator[str]:
    """Every text and JSON value of every table, so that a new column needs no mention here."""
    for table in schema.metadata.sorted_tables:
        columns = [sa.cast(column, sa.Text) for column in table.c if isinstance(column.type, sa.Text | sa.JSON)]
        for row in db.execute(sa.select(*columns)):
            yield " ".join(filter(None, row))
