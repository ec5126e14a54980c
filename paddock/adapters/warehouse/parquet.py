"""Writes Parquet files. Each function returns the number of rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_json

from paddock.adapters.warehouse.duck import literal, worker
from paddock.adapters.warehouse.tables import Table


def write_query(query: str, target: Path, parameters: Mapping[str, object] | None = None) -> int:
    with worker() as db:
        copy = f"COPY ({query}) TO {literal(target)} (FORMAT parquet, COMPRESSION zstd)"
        return int(db.execute(copy, parameters).fetchall()[0][0])


def write_rows(table: Table, rows: Sequence[BaseModel], target: Path) -> int:
    structure = "{" + ", ".join(f'"{name}": "{kind}"' for name, kind in table.types.items()) + "}"
    query = f"SELECT unnest(from_json_strict(line, {literal(structure)})) FROM unnest(split($rows, chr(10))) t(line)"
    lines = "\n".join(row.model_dump_json() for row in rows)
    return write_query(f"{query} WHERE line <> ''", target, {"rows": lines})


def write_columns(table: Table, columns: Mapping[str, Sequence[object]], target: Path) -> int:
    """Writes columns of plain values, which need no model of their own. A column that is not given is null."""
    values = [
        f"unnest(from_json_strict(${name}, '[\"{kind}\"]')) AS {name}" if name in columns else f"NULL::{kind} AS {name}"
        for name, kind in table.types.items()
    ]
    return write_query(f"SELECT {', '.join(values)}", target, {n: to_json(v).decode() for n, v in columns.items()})
