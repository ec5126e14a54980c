"""Reading a TOML file into a model, with errors that say which setting is wrong."""

import difflib
import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from domain.errors import Refused
from domain.text import decode

Model = TypeVar("Model", bound=BaseModel)


def read_toml(data: bytes, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(data, source))
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{source} is not valid TOML: {error}.") from None
    except RecursionError:
        raise Refused(f"{source} is nested too deeply.") from None


def validate(model: type[Model], values: Mapping[str, Any], source: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        message = "\n".join(f"{source}: {_explain(model, item)}" for item in error.errors())
        raise Refused(message, ".".join(map(str, error.errors()[0]["loc"])) or None) from None


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{where} is missing."
    if problem["type"] == "extra_forbidden":
        known = _fields_at(model, problem["loc"][:-1])
        near = difflib.get_close_matches(str(problem["loc"][-1]).lower(), known, n=1)
        return f"{where} is unknown. " + (f"Did you mean {near[0]}?" if near else f"Use {', '.join(known)}.")
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], Mapping):
        return f"{where}: {message}." if where else f"{message}."
    return f"{where} is {problem['input']!r}. {message}."


def _fields_at(model: type[BaseModel], path: tuple[str, ...]) -> list[str]:
    for name in path:
        inner = model.model_fields[name].annotation
        if not (isinstance(inner, type) and issubclass(inner, BaseModel)):
            return []
        model = inner
    return list(model.model_fields)
