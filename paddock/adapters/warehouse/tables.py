"""A table's shape, taken from the model of its rows."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args

from pydantic import BaseModel

from paddock.adapters.warehouse.duck import read_parquet, read_widened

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
