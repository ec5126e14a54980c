"""Reading a TOML file into a model, with errors that say which setting is wrong."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from paddock.domain.errors import Refused
from paddock.domain.text import decode

Model = TypeVar("Model", bound=BaseModel)

MAX_KEY_PARTS, _MOST_PROBLEMS, _MOST_QUOTED = 32, 20, 200
# tomllib takes time and memory by the square of a dotted key's length.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}""")


def read_toml(data: bytes, source: str) -> dict[str, Any]:
    if _LONG_KEY.search(text := decode(data, source)):
        raise Refused(f"{source} is nested too deeply: a name has more than {MAX_KEY_PARTS} dotted parts.")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise Refused(f"{source} is not valid TOML: {error}.") from None
    except RecursionError:
        raise Refused(f"{source} is nested too deeply.") from None


def validate(model: type[Model], values: Mapping[str, Any], source: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = error.errors(include_url=False)
        lines = [f"{source}: {_explain(model, item)}" for item in problems[:_MOST_PROBLEMS]]
        if len(problems) > _MOST_PROBLEMS:
            lines.append(f"{source} has {len(problems) - _MOST_PROBLEMS} more problems.")
        raise Refused("\n".join(lines), ".".join(map(str, problems[0]["loc"])) or None) from None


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
    quoted = repr(problem["input"])
    return f"{where} is {quoted[:_MOST_QUOTED]}{'...' * (len(quoted) > _MOST_QUOTED)}. {message}."


def _fields_at(model: type[BaseModel], path: tuple[str | int, ...]) -> list[str]:
    for name in path:
        if isinstance(name, int):
            continue
        # A section may be optional, or one of a list.
        inner, *_ = get_args(stated := model.model_fields[name].annotation) or [stated]
        if not (isinstance(inner, type) and issubclass(inner, BaseModel)):
            return []
        model = inner
    return list(model.model_fields)
