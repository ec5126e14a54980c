"""A table's shape, taken from the model of its rows."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from types import NoneType, UnionType
from typing import Any, get_args

from pydantic import BaseModel

_SQL_TYPES: dict[Any, str] = {
    str: "VARCHAR",
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    datetime: "TIMESTAMP",
    list[int]: "BIGINT[]",
    list[float]: "DOUBLE[]",
}


@dataclass(frozen=True)
class Table:
    """The model's docstring and field descriptions become the catalog's comments."""

    name: str
    row: type[BaseModel]

    @property
    def comment(self) -> str:
        return inspect.cleandoc(self.row.__doc__ or "")

    @property
    def columns(self) -> dict[str, str]:
        return {name: field.description or "" for name, field in self.row.model_fields.items()}

    @property
    def types(self) -> dict[str, str]:
        return {name: _SQL_TYPES[_without_none(field.annotation)] for name, field in self.row.model_fields.items()}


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
