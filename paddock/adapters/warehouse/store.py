"""Changes the warehouse. The ledger lists its files, so a change is one transaction and then a new catalog."""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from paddock.adapters.clock import now
from paddock.adapters.files import place, replacing
from paddock.adapters.ledger import publication
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.publication import TableFile
from paddock.adapters.locks import Locks
from paddock.adapters.warehouse.catalog import Catalog, Listing
from paddock.adapters.warehouse.tables import Table, write_query, write_rows

FILES_PER_TIER, TINY_FILE_ROWS, LARGE_FILE_ROWS = 8, 1000, 1_000_000


class Warehouse:
    """A warehouse in a folder."""

    def __init__(self, catalog: Catalog, ledger: Ledger, locks: Locks, grace: timedelta) -> None:
        self.catalog, self.folder = catalog, catalog.folder
        self._ledger, self._locks, self._grace = ledger, locks, grace

    def replace(self, table: Table, partition: str, read: Callable[[], Sequence[BaseModel]]) -> None:
        """Replaces a partition's file. Readers see that, like any change, after the next `refresh_catalog`."""
        self.replace_by(table, partition, lambda: partial(write_rows, table, rows) if (rows := read()) else None)

    def replace_by(self, table: Table, partition: str, prepare: Callable[[], Callable[[Path], int] | None]) -> None:
        """As `replace`. `prepare` gives the function that writes the file, or None if there are no rows."""
        # The rows are read under the lock, so that older ones never replace newer ones.
        with self._locks.held(f"warehouse/{table.name}"):
            file = self._write(table, partition, fill) if (fill := prepare()) else None
            with self._ledger.write() as db:
                publication.retire_files(db, publication.live_files(db, table.name, partition), now())
                if file:
                    publication.add_file(db, file)

    def files(self, table: Table, partition: str, after: int = 0) -> list[Path]:
        """The files of a growing table that may hold an id above `after`."""
        return [self.at_hand(file.path) for file in self._live(table, partition) if (file.cursor or 0) > after]

    def at_hand(self, name: str) -> Path:
        """Where a file of the warehouse is on this machine, if there is one."""
        return self.folder / name

    def keep(self, name: str) -> None:
        """Stores for good a file that was just written in `folder`."""

    def cursor(self, table: Table, partition: str) -> int:
        """The highest id in a growing table."""
        if self._missing(self._live(table, partition), f"{table.name}/{partition}/"):
            self._forget_missing_files()
        return _cursor(self._live(table, partition))

    def append(self, table: Table, partition: str, after: int, cursor: int, fill: Callable[[Path], int]) -> None:
        """Adds the ids above `after`, up to `cursor`. If another writer came first, nothing is added twice."""
        file = self._write(table, partition, fill, cursor)
        self._commit(file, [], lambda live: _cursor(live) == after)

    def compact(self, table: Table, partition: str) -> None:
        """Merges small files of like size, so that a row is rewritten only a few times in its life."""
        while group := _crowded(self._live(table, partition)):
            merge = partial(write_query, f"FROM {table.read(self.at_hand(file.path) for file in group)}")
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
        self.keep(path)
        return TableFile(path, table.name, partition, rows, cursor=cursor)

    def _commit(self, file: TableFile, old: Sequence[TableFile], fits: Callable[[list[TableFile]], bool]) -> None:
        with self._ledger.write() as db:
            if fits(publication.live_files(db, file.table_name, file.partition)):
                publication.retire_files(db, old, now())
                publication.add_file(db, file)
                return
        self._unlink(file.path)

    def refresh_catalog(self) -> None:
        self._forget_missing_files()
        # Under the lock, an older list of files can never replace a newer one.
        with self._locks.held("warehouse"):
            files = self._every_file()
            self._list_for_readers(*_listing(files))
            if expired := [file for file in files if file.retired_at and file.retired_at + self._grace <= now()]:
                for file in expired:
                    self._unlink(file.path)
                with self._ledger.write() as db:
                    publication.forget_files(db, expired)

    def copy_to(self, catalog: Catalog) -> int:
        """Brings a copy up to date, and returns the number of files that it lacked."""
        self._forget_missing_files()
        return catalog.mirror(lambda: _listing(self._every_file()), lambda name, to: place(self.at_hand(name), to))

    def _every_file(self) -> list[TableFile]:
        with self._ledger.read() as db:
            return publication.every_file(db)

    def _forget_missing_files(self) -> None:
        """Drops each partition that lost a file and marks it stale, so that the next run rebuilds it."""
        live = [file for file in self._every_file() if file.retired_at is None]
        if not (missing := set(self._missing(live))):
            return
        with self._ledger.write() as db:
            for table, partition in {(file.table_name, file.partition) for file in missing}:
                # One that was replaced meanwhile may have been deleted rightly.
                if missing.intersection(files := publication.live_files(db, table, partition)):
                    publication.retire_files(db, files, now())
                    publication.mark_stale(db, [table], partition)

    def _missing(self, files: Sequence[TableFile], under: str = "") -> Collection[TableFile]:
        """The files that are gone. `under` is a folder that holds them all."""
        return [file for file in files if not (self.folder / file.path).exists()]

    def _list_for_readers(self, live: Sequence[str], retired: Sequence[str]) -> None:
        self.catalog.write(live)

    def _unlink(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def row_count(self, table: Table) -> int:
        with self._ledger.read() as db:
            return publication.row_count(db, table.name)


def _listing(files: Sequence[TableFile]) -> Listing:
    return [file.path for file in files if not file.retired_at], [file.path for file in files if file.retired_at]


def _cursor(files: Sequence[TableFile]) -> int:
    return max((file.cursor or 0 for file in files), default=0)


def _crowded(files: Sequence[TableFile]) -> list[TableFile]:
    tiers = defaultdict(list)
    for file in files:
        if file.rows < LARGE_FILE_ROWS:
            tiers[int(math.log(max(file.rows, TINY_FILE_ROWS), FILES_PER_TIER))].append(file)
    return next((tier for _, tier in sorted(tiers.items()) if len(tier) >= FILES_PER_TIER), [])
