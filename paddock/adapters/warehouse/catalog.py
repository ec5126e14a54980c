"""Writes `warehouse.duckdb`, a link to the newest catalog. A reader never blocks a writer or another reader.

DuckDB follows the link once and then opens the file several times, so a file replaced by rename could be read torn.

Each table is a view of a macro in the schema `paddock`, which lists its files. So new files need no new comments.
"""

import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from paddock.adapters.files import replacing, touch, write_whole
from paddock.adapters.locks import FileLocks
from paddock.adapters.warehouse.duck import literal, worker
from paddock.adapters.warehouse.tables import Table, View
from paddock.domain.frozen import canonical, sha256

Files = Mapping[str, Sequence[Path]]
Listing = tuple[Sequence[str], Sequence[str]]
"""The names of the live files, and of the retired ones."""
SYNCED, _FOLDER = ".synced", "catalogs"
# A replaced catalog stays this long, for a reader who has followed the link and not yet opened the file.
_OPENING_S = 10
# DuckDB would write its latest format, which an analyst's own older DuckDB cannot open.
_STORAGE = "v1.4.0"


class Catalog:
    def __init__(self, home: Path, tables: Sequence[Table], views: Sequence[View]) -> None:
        self.file, self.folder = home / "warehouse.duckdb", home / "warehouse"
        self._tables, self._views = tables, views

    @property
    def stamp(self) -> str:
        """A hash of the folder and the tables. It differs from the file's if the home moved, or a table changed."""
        shapes = [(table.name, table.comment, table.types, table.columns, table.query) for table in self._tables]
        return sha256(ascii((str(self.folder), shapes, self._views, _STORAGE)).encode())

    def write(self, names: Sequence[str]) -> None:
        """Writes a catalog of these files, each TABLE/PARTITION/NAME. It starts from the last one of this stamp."""
        tables, stamp, files = self._tables, self.stamp, defaultdict(list)
        for name in names:
            files[name.partition("/")[0]].append(self.folder / name)
        home = self.file.parent
        # First, so that neither a full disk nor a run of failures makes them pile up.
        _delete_unlinked(self.file)
        # DuckDB names a database after its file, so each catalog has a folder of its own.
        draft = home / _FOLDER / secrets.token_hex(8) / self.file.name
        draft.parent.mkdir(parents=True)
        with replacing(self.file) as link:
            if not _amend(self.file, draft, tables, files, stamp):
                draft.unlink(missing_ok=True)
                public = [View(t.name, t.comment, _over_files(t), t.columns) for t in tables]
                defined = [statement for view in [*public, *self._views] for statement in _definition(view)]
                with _editing(draft) as db:
                    db.execute(";".join(["CREATE SCHEMA paddock", *_listing(tables, files, stamp), *defined]))
            draft.chmod(0o444)
            link.symlink_to(draft.relative_to(home))
            touch(self.file)

    def mirror(self, listing: Callable[[], Listing], fetch: Callable[[str, Path], None]) -> int:
        """Makes this an up-to-date copy of another warehouse, and returns the number of files that it fetched."""
        with FileLocks(self.folder).held(".sync"):
            live, retired = listing()
            lacking = [name for name in live if not (self.folder / name).exists()]
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda name: fetch(name, self.folder / name), lacking))
            mark, state = self.folder / SYNCED, sha256(canonical([self.stamp, live])).encode()
            if not (self.file.exists() and mark.exists() and mark.read_bytes() == state):
                self.write(live)
                write_whole(mark, state)
                _prune(self.folder, {*live, *retired})
            return len(lacking)


def _prune(folder: Path, listed: Collection[str]) -> None:
    """A retired file stays for the readers that have the last catalog open. A new one may not be listed yet."""
    for file in folder.glob("*/*/*.parquet"):
        with suppress(FileNotFoundError):
            if file.relative_to(folder).as_posix() not in listed and file.stat().st_mtime < time.time() - 600:
                file.unlink()


def _delete_unlinked(link: Path) -> None:
    newest, since = link.resolve(), time.time() - _OPENING_S
    for folder in (link.parent / _FOLDER).glob("[0-9a-f]" * 16):
        file = folder / link.name
        is_needed = file.exists() and (file.stat().st_mtime >= since or file.resolve() == newest)
        if not is_needed:
            shutil.rmtree(folder, ignore_errors=True)


def _amend(target: Path, draft: Path, tables: Sequence[Table], files: Files, stamp: str) -> bool:
    with suppress(OSError, duckdb.Error):
        shutil.copyfile(target, draft)
        with _editing(draft) as db:
            [(found, listed)] = db.execute("SELECT stamp, files FROM paddock.catalog()").fetchall()
            if found != stamp:
                return False
            differing = set(map(Path, listed)) ^ {file for paths in files.values() for file in paths}
            changed = {file.parts[-3] for file in differing}
            db.execute(";".join(_listing([table for table in tables if table.name in changed], files, stamp)))
        return True
    return False


@contextmanager
def _editing(file: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    name = f"catalog_{secrets.token_hex(4)}"
    with worker() as owner:
        owner.execute(f"ATTACH {literal(file)} AS {name} (TYPE duckdb, STORAGE_VERSION '{_STORAGE}')")
        try:
            with worker() as db:
                yield db.execute(f"USE {name}; BEGIN")
                db.execute("COMMIT")
        finally:
            owner.execute(f"DETACH {name}")


def _listing(tables: Sequence[Table], files: Files, stamp: str) -> Iterator[str]:
    for table in tables:
        paths = files.get(table.name)
        values = {name: f'"{name}"' if paths else "NULL" for name in table.types}
        columns = ", ".join(f'{values[name]}::{kind} AS "{name}"' for name, kind in table.types.items())
        rest = f"FROM {table.read(paths)}" if paths else "LIMIT 0"
        yield f"CREATE OR REPLACE MACRO paddock.stored_{table.name}() AS TABLE SELECT {columns} {rest}"
    listed = ", ".join(literal(file) for paths in files.values() for file in paths)
    about = f"SELECT {literal(stamp)} AS stamp, [{listed}]::VARCHAR[] AS files"
    yield f"CREATE OR REPLACE MACRO paddock.catalog() AS TABLE {about}"


def _over_files(table: Table) -> str:
    return f"WITH stored AS (FROM paddock.stored_{table.name}()) {table.query}"


def _definition(view: View) -> Iterator[str]:
    yield f"CREATE VIEW {view.name} AS {view.query}"
    yield f"COMMENT ON VIEW {view.name} IS {literal(view.comment)}"
    for name, text in view.columns.items():
        yield f'COMMENT ON COLUMN {view.name}."{name}" IS {literal(text)}'
