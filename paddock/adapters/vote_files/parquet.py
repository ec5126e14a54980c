"""Parquet."""

from pathlib import Path

import duckdb

from paddock.adapters.vote_files.columns import Wanted
from paddock.adapters.vote_files.staging import Place, Staged, Workbench, pattern
from paddock.domain.errors import Refused

_ROWS = "read_parquet($path, hive_partitioning = false)"


def is_parquet(source: Path) -> bool:
    try:
        # Looking into a pipe would use up its first bytes.
        if not source.is_file():
            return False
        with source.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False


def stage_parquet(bench: Workbench, source: Path, wanted: Wanted) -> Staged:
    link = bench.folder / "source.parquet"
    link.symlink_to(source.resolve())
    parameters = {"path": pattern(link)}
    try:
        described = bench.db.execute(f"DESCRIBE FROM {_ROWS}", parameters).fetchall()
        texts = {name: _text(f"#{number}", kind) for number, (name, kind, *_) in enumerate(described, 1)}
        chosen = wanted.choose(list(texts))
        cells = {slot: texts[name] for slot, name in chosen.items()}
        bench.stage(_ROWS, cells, parameters, all_cells=f"concat({', '.join(texts.values())})")
    except (duckdb.Error, UnicodeDecodeError) as error:
        if isinstance(error, duckdb.OutOfMemoryException) or "staged.parquet" in str(error):
            raise
        raise Refused(f"{wanted.file} is a damaged or incomplete Parquet file. Save or download it again.") from error
    return Staged(chosen, lambda numbers: {number: Place(f"row {number + 1}") for number in numbers})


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
