"""Opens a user's file as a table, in whichever form it was saved."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import duckdb

from paddock.adapters.table_files.delimited import stage_delimited
from paddock.adapters.table_files.json_rows import is_json, stage_json
from paddock.adapters.table_files.plain_text import copy_as_utf8
from paddock.adapters.table_files.table import Columns, Place, Table
from paddock.adapters.warehouse.duck import connect, scan
from paddock.domain.errors import Refused

_MACROS = r"""
    CREATE MACRO tidy(x) AS
        trim(regexp_replace(nfc_normalize(x), '(\x1b\[[\d;]*m|[\pZ\p{Cc}\x{200b}\x{feff}])+', ' ', 'g'));
    CREATE MACRO fold(x) AS regexp_replace(lower(x), '[^\pL\pN]+', '', 'g');
    CREATE MACRO is_unknown(x) AS lower(x) IN ('', '-', 'na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\n');
"""


@contextmanager
def read_table(
    source: Path, file: str, columns: Columns, *, encoding: str | None = None, scratch: Path | None = None
) -> Iterator[Table]:
    """The table in `source`, which messages call `file`. It takes bounded memory, and spills to `scratch`."""
    with (
        tempfile.TemporaryDirectory(prefix=".reading-", dir=scratch) as folder,
        connect(memory_limit="384MB", threads="2", temp_directory=folder, enable_external_file_cache="false") as db,
    ):
        db.execute(_MACROS)
        table = Table(db, Path(folder), file, columns, {}, lambda: (Place(f"row {number}") for number in count(1)))
        if _is_parquet(source):
            _stage_parquet(table, source)
        else:
            copy_as_utf8(source, text := table.folder / "source.txt", file, encoding)
            (stage_json if is_json(text) else stage_delimited)(table, text)
        yield table


def _is_parquet(source: Path) -> bool:
    # Looking into a pipe would use up its first bytes.
    if not (os.access(source, os.R_OK) and source.is_file()):
        return False
    with source.open("rb") as file:
        return file.read(4) == b"PAR1"


def _stage_parquet(table: Table, source: Path) -> None:
    # Under a name of ours, since DuckDB takes no path that is not UTF-8.
    (link := table.folder / "source.parquet").symlink_to(source.resolve())
    try:
        described = table.db.execute(f"DESCRIBE FROM {scan('parquet', link)}").fetchall()
        texts = {name: _text(f"#{number}", kind) for number, (name, kind, *_) in enumerate(described, 1)}
        table.chosen = table.columns.choose(list(texts))
        cells = {slot: texts[name] for slot, name in table.chosen.items()}
        for number, (name, kind, *_) in enumerate(described, 1):
            as_json = (slot for slot in table.columns.lists if table.chosen.get(slot) == name and kind.endswith("]"))
            cells |= dict.fromkeys(as_json, f"to_json(#{number})::VARCHAR")
        table.stage(scan("parquet", link), cells, all_cells=f"concat({', '.join(texts.values())})")
    except (duckdb.Error, UnicodeDecodeError) as error:
        if isinstance(error, duckdb.OutOfMemoryException) or "staged.parquet" in str(error).partition("\n")[0]:
            raise
        raise Refused(f"{table.file} is a damaged or incomplete Parquet file. Save or download it again.") from error


def _text(column: str, kind: str) -> str:
    if kind.endswith(("]", ")")) and not kind.startswith(("DECIMAL", "ENUM")):
        return "NULL::VARCHAR"
    if kind == "BLOB":
        return f"try(decode({column}))"
    if kind in ("FLOAT", "DOUBLE") or kind.startswith("DECIMAL"):
        # A data frame turns a column of whole numbers into floats once one is missing.
        return rf"CASE WHEN NOT isnan({column}) THEN regexp_replace({column}::VARCHAR, '\.0+$', '') END"
    if kind == "TIMESTAMP WITH TIME ZONE":
        return f"make_timestamp(epoch_us({column}))::VARCHAR"
    return f"{column}::VARCHAR"
