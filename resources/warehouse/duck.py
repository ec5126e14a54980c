"""How Paddock talks to DuckDB: offline, in UTC, and with text that stays text."""

import glob
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb


@contextmanager
def connect(memory_limit: str | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A private database in memory. Attaching a file to it always opens the newest one under that name."""
    with tempfile.TemporaryDirectory(prefix="paddock-") as spill:
        config = {"autoinstall_known_extensions": "false", "temp_directory": spill}
        with duckdb.connect(config={**config, **({"memory_limit": memory_limit} if memory_limit else {})}) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield db


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def read_parquet(files: Iterable[Path]) -> str:
    """Exactly these files: DuckDB would take `[` in a path for a pattern, and `a=b` for a column."""
    return f"read_parquet([{', '.join(literal(glob.escape(str(file))) for file in files)}], hive_partitioning = false)"
