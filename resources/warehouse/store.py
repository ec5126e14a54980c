"""Changes the warehouse. The ledger lists its files, so a change is one transaction and then a new catalog."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from domain.frozen import sha256
from resources.clock import now
from resources.files import replacing
from resources.ledger import publication
from resources.ledger.database import Ledger
from resources.ledger.publication import TableFile
from resources.warehouse.catalog import write_catalog
from resources.warehouse.duck import connect, literal
from resources.warehouse.tables import Table, View


class Warehouse:
    def __init__(
        self, home: Path, ledger: Ledger, tables: Sequence[Table], views: Sequence[View], grace: timedelta
    ) -> None:
        self.catalog, self.folder = home / "warehouse.duckdb", home / "warehouse"
        self._ledger, self._tables, self._views, self._grace = ledger, tables, views, grace

    @property
    def stamp(self) -> str:
        """Differs from the catalog's own if the home has moved, or if a release has changed a table."""
        shapes = [(table.name, table.comment, table.types, table.columns) for table in self._tables]
        return sha256(ascii((str(self.folder), shapes, self._views)).encode())

    def replace(self, table: Table, partition: str, rows: Sequence[BaseModel]) -> None:
        """Readers see the new rows after the next `refresh_catalog`."""
        file = self.write(table, partition, lambda draft: _write_rows(table, rows, draft)) if rows else None
        with self._ledger.write() as db:
            publication.retire_files(db, publication.live_files(db, table.name, partition), now())
            if file:
                publication.add_file(db, file)

    def write(self, table: Table, partition: str, fill: Callable[[Path], int]) -> TableFile:
        """A new file, which is part of the table once the ledger lists it. `fill` returns its number of rows."""
        path = f"{table.name}/{partition}/{time.time_ns()}-{secrets.token_hex(4)}.parquet"
        with replacing(self.folder / path) as draft:
            rows = fill(draft)
        return TableFile(path, table.name, partition, rows)

    def refresh_catalog(self) -> None:
        self.folder.mkdir(exist_ok=True)
        self._forget_missing_files()
        # Under the lock, an older list of files can never replace a newer one.
        with FileLock(self.folder / ".lock"):
            with self._ledger.read() as db:
                files = publication.every_file(db)
            live = defaultdict(list)
            for file in files:
                if file.retired_at is None:
                    live[file.table_name].append(self.folder / file.path)
            write_catalog(self.catalog, self._tables, self._views, live, self.stamp)
            self._delete([file for file in files if file.retired_at and file.retired_at + self._grace <= now()])

    def _forget_missing_files(self) -> None:
        """A partition that lost a file is dropped and marked stale, so that the next run rebuilds it."""
        with self._ledger.write() as db:
            live = [file for file in publication.every_file(db) if file.retired_at is None]
            lost = {(file.table_name, file.partition) for file in live if not (self.folder / file.path).exists()}
            for table, partition in lost:
                publication.retire_files(db, publication.live_files(db, table, partition), now())
                publication.mark_stale(db, [table], partition)

    def row_count(self, table: Table) -> int:
        with self._ledger.read() as db:
            files = publication.every_file(db)
        return sum(file.rows for file in files if file.table_name == table.name and file.retired_at is None)

    def _delete(self, expired: Sequence[TableFile]) -> None:
        if expired:
            for file in expired:
                (self.folder / file.path).unlink(missing_ok=True)
            with self._ledger.write() as db:
                publication.forget_files(db, expired)


def _write_rows(table: Table, rows: Sequence[BaseModel], target: Path) -> int:
    structure = "[{" + ", ".join(f'"{name}": "{kind}"' for name, kind in table.types.items()) + "}]"
    query = f"SELECT unnest(row) FROM (SELECT unnest(from_json_strict($rows, {literal(structure)})) AS row)"
    with connect() as db:
        document = f"[{','.join(row.model_dump_json() for row in rows)}]"
        db.execute(f"COPY ({query}) TO {literal(target)} (FORMAT parquet, COMPRESSION zstd)", {"rows": document})
    return len(rows)
