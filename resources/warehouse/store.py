"""Changes the warehouse. The ledger lists its files, so a change is one transaction and then a new catalog."""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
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
from resources.warehouse.duck import read_parquet
from resources.warehouse.parquet import write_query, write_rows
from resources.warehouse.tables import Table, View

FILES_PER_TIER, TINY_FILE_ROWS, LARGE_FILE_ROWS = 8, 1000, 1_000_000


class Warehouse:
    def __init__(
        self, home: Path, ledger: Ledger, tables: Sequence[Table], views: Sequence[View], grace: timedelta
    ) -> None:
        self.catalog, self.folder = home / "warehouse.duckdb", home / "warehouse"
        self._ledger, self._tables, self._views, self._grace = ledger, tables, views, grace

    @property
    def stamp(self) -> str:
        """Differs from the catalog's own if the home has moved, or if a release has changed a table."""
        shapes = [(table.name, table.comment, table.types, table.columns, table.query) for table in self._tables]
        return sha256(ascii((str(self.folder), shapes, self._views)).encode())

    def replace(self, table: Table, partition: str, read: Callable[[], Sequence[BaseModel]]) -> None:
        """Readers see this change, like any other, after the next `refresh_catalog`."""
        # The rows are read under the lock, so that older ones never replace newer ones.
        with FileLock(self.folder / f".{table.name}.lock"):
            file = self._write(table, partition, partial(write_rows, table, rows)) if (rows := read()) else None
            with self._ledger.write() as db:
                publication.retire_files(db, publication.live_files(db, table.name, partition), now())
                if file:
                    publication.add_file(db, file)

    def files(self, table: Table, partition: str, after: int = 0) -> list[Path]:
        """Those of a growing table that may hold an id above `after`."""
        return [self.folder / file.path for file in self._live(table, partition) if (file.cursor or 0) > after]

    def cursor(self, table: Table, partition: str) -> int:
        """The highest id in a growing table."""
        if not all(path.exists() for path in self.files(table, partition)):
            self._forget_missing_files()
        return _cursor(self._live(table, partition))

    def append(self, table: Table, partition: str, after: int, cursor: int, fill: Callable[[Path], int]) -> None:
        """Adds the ids above `after`, up to `cursor`. If another writer came first, nothing is added twice."""
        file = self._write(table, partition, fill, cursor)
        self._commit(file, [], lambda live: _cursor(live) == after)

    def compact(self, table: Table, partition: str) -> None:
        """Merges small files of like size, so that a row is rewritten only a few times in its life."""
        while group := _crowded(self._live(table, partition)):
            merge = partial(write_query, f"FROM {read_parquet(self.folder / file.path for file in group)}")
            self._commit(self._write(table, partition, merge, _cursor(group)), group, set(group).issubset)

    def _live(self, table: Table, partition: str) -> list[TableFile]:
        with self._ledger.read() as db:
            return publication.live_files(db, table.name, partition)

    def _write(self, table: Table, partition: str, fill: Callable[[Path], int], cursor: int | None = None) -> TableFile:
        """A new file, which is part of the table once the ledger lists it. `fill` returns its number of rows."""
        path = f"{table.name}/{partition}/{time.time_ns()}-{secrets.token_hex(4)}.parquet"
        with replacing(self.folder / path) as draft:
            rows = fill(draft)
            draft.chmod(0o444)
        return TableFile(path, table.name, partition, rows, cursor=cursor)

    def _commit(self, file: TableFile, old: Sequence[TableFile], fits: Callable[[list[TableFile]], bool]) -> None:
        with self._ledger.write() as db:
            if fits(publication.live_files(db, file.table_name, file.partition)):
                publication.retire_files(db, old, now())
                publication.add_file(db, file)
                return
        (self.folder / file.path).unlink()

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


def _cursor(files: Sequence[TableFile]) -> int:
    return max((file.cursor or 0 for file in files), default=0)


def _crowded(files: Sequence[TableFile]) -> list[TableFile]:
    tiers = defaultdict(list)
    for file in files:
        if file.rows < LARGE_FILE_ROWS:
            tiers[int(math.log(max(file.rows, TINY_FILE_ROWS), FILES_PER_TIER))].append(file)
    return next((tier for _, tier in sorted(tiers.items()) if len(tier) >= FILES_PER_TIER), [])
