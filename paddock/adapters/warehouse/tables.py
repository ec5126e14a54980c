"""A table's shape, taken from the model of its rows, and writers of its files, which return the number of rows."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_json

from paddock.adapters.warehouse.duck import literal, read_parquet, read_widened, worker

_SQL_TYPES: dict[Any, str] = {
    str: "VARCHAR",
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    datetime: "TIMESTAMP",
    list[str]: "VARCHAR[]",
    list[int]: "BIGINT[]",
    list[float]: "DOUBLE[]",
    dict[str, Any]: "JSON",
    list[dict[str, Any]]: "JSON",
}


@dataclass(frozen=True)
class Table:
    """The model's docstring and field descriptions become the catalog's comments.

    `query` reads the files, as `stored`. It may add columns, whose comments are in `added`. A table
    is `widened` if it has gained columns, which the files of an earlier release lack.
    """

    name: str
    row: type[BaseModel]
    query: str = "FROM stored"
    added: Mapping[str, str] = field(default_factory=dict)
    widened: bool = False

    def read(self, files: Iterable[Path]) -> str:
        """SQL for the rows of these files."""
        return read_widened(files, self.types) if self.widened else read_parquet(files)

    @property
    def comment(self) -> str:
        return inspect.cleandoc(self.row.__doc__ or "")

    @property
    def columns(self) -> dict[str, str]:
        return {**{name: info.description or "" for name, info in self.row.model_fields.items()}, **self.added}

    @property
    def types(self) -> dict[str, str]:
        return {name: _SQL_TYPES[_without_none(info.annotation)] for name, info in self.row.model_fields.items()}


@dataclass(frozen=True)
class View:
    """A query over the tables. `columns` holds each column's comment."""

    name: str
    comment: str
    query: str
    columns: Mapping[str, str]


def _without_none(annotation: Any) -> Any:
    if isinstance(annotation, UnionType):
        return next(option for option in get_args(annotation) if option is not NoneType)
    return annotation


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
