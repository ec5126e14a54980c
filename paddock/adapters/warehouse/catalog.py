"""Writes `warehouse.duckdb`, a link to the newest catalog. A reader never blocks a writer or another reader.

DuckDB follows the link once and then opens the file several times, so a file replaced by rename could be read torn.

Each table is a view of a macro in the schema `paddock`, which lists its files. So new files need no new comments.
"""

import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from paddock.adapters.files import replacing, touch
from paddock.adapters.warehouse.duck import literal, worker
from paddock.adapters.warehouse.tables import Table, View
from paddock.domain.frozen import sha256

Files = Mapping[str, Sequence[Path]]
_FOLDER = "catalogs"
# A replaced catalog stays this long, for a reader who has followed the link and not yet opened the file.
_OPENING_S = 10


class Catalog:
    def __init__(self, home: Path, tables: Sequence[Table], views: Sequence[View]) -> None:
        self.file, self.folder = home / "warehouse.duckdb", home / "warehouse"
        self._tables, self._views = tables, views

    @property
    def stamp(self) -> str:
        """A hash of the folder and the tables. It differs from the file's if the home moved, or a table changed."""
        shapes = [(table.name, table.comment, table.types, table.columns, table.query) for table in self._tables]
        return sha256(ascii((str(self.folder), shapes, self._views)).encode())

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
        owner.execute(f"ATTACH {literal(file)} AS {name} (TYPE duckdb)")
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
