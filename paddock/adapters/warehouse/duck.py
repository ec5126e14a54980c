"""How Paddock talks to DuckDB: offline, in UTC, and with text that stays text."""

import atexit
import glob
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb


@contextmanager
def connect(**config: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A private database in memory. Attaching a file to it always opens the newest one under that name."""
    with tempfile.TemporaryDirectory(prefix="paddock-") as spill:
        settings: dict[str, Any] = {"autoinstall_known_extensions": "false", "temp_directory": spill, **config}
        with duckdb.connect(config=settings) as db:
            db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield db


def worker() -> duckdb.DuckDBPyConnection:
    """A connection for Paddock's own queries, which must leave only temporary things behind.

    They share one database, since opening one takes longer than most of them do.
    """
    return _shared().cursor().execute("SET enable_progress_bar = false")


@cache
def _shared() -> duckdb.DuckDBPyConnection:
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(connect(memory_limit="1GB", enable_external_file_cache="false"))


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def read_parquet(files: Iterable[Path]) -> str:
    return scan("parquet", files)


def read_widened(files: Iterable[Path], types: Mapping[str, str]) -> str:
    """As `read_parquet`, where older files may lack some of the columns in `types`. Those are then null."""
    nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items())
    return f"(FROM {scan('parquet', files, 'union_by_name = true')} UNION ALL BY NAME (SELECT {nulls} WHERE false))"


def scan(form: str, files: Path | Iterable[Path], *options: str) -> str:
    """SQL that reads exactly these files: DuckDB would take `[` in a path for a pattern, and `a=b` for a column."""
    paths = [literal(glob.escape(str(file))) for file in ([files] if isinstance(files, Path) else files)]
    return f"read_{form}([{', '.join(paths)}], {', '.join(['hive_partitioning = false', *options])})"
