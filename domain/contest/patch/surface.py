"""vLLM's public surface: its names and parameters, its command-line flags and its HTTP routes."""

import ast
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import griffe

from domain.contest.patch.source import Change, parse
from domain.errors import Refused

_METHODS = frozenset({"get", "post", "put", "patch", "delete", "head", "options", "websocket", "api_route"})
_SHOWN = 5


def check_surface(changes: Sequence[Change], exists: Callable[[str], bool]) -> None:
    modules = [change for change in changes if change.path.endswith(".py")]
    before = {change.path: change.before for change in modules if change.before is not None}
    after = {change.path: change.after for change in modules if change.after is not None}
    deleted = before.keys() - after.keys()
    breaks = [
        f"{path} hides the module {hidden}"
        for path in sorted(after.keys() - before.keys())
        if path.endswith("/__init__.py")
        and exists(hidden := path.removesuffix("/__init__.py") + ".py")
        and hidden not in deleted
    ]
    # Compared across all changed files, so that a flag or a route may move between them.
    breaks += [f"{entry} was removed" for entry in sorted(_entry_points(before) - _entry_points(after))]
    breaks += _broken_names(before, after)
    if breaks:
        more = f"; and {len(breaks) - _SHOWN} more" if len(breaks) > _SHOWN else ""
        raise Refused(f"The public surface changed: {'; '.join(breaks[:_SHOWN])}{more}.")


def _broken_names(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    old, new = _load(before), _load(after)
    for name, module in old.items():
        if any(part.startswith("_") for part in name.split(".")):
            continue
        if name not in new:
            yield f"the module {name} was removed"
            continue
        for breakage in griffe.find_breaking_changes(module, new[name]):
            # A new value for a constant or an attribute is how things get tuned, and breaks no caller.
            if breakage.kind is griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE:
                continue
            values = (breakage.old_value, breakage.new_value)
            parameter = next((f"({value.name})" for value in values if isinstance(value, griffe.Parameter)), "")
            yield f"{breakage.obj.path}{parameter}: {breakage.kind.value.lower()}"


def _load(sources: Mapping[str, str]) -> dict[str, griffe.Module]:
    """The changed modules in one tree, so that a name is followed when it moves from one to another."""
    collection = griffe.ModulesCollection()
    paths = {path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path for path in sorted(sources)}
    loaded: dict[str, griffe.Module] = {}

    def module(name: str) -> griffe.Module:
        if name not in loaded:
            package, _, own = name.rpartition(".")
            parent = module(package) if package else None
            path = paths.get(name, name.replace(".", "/") + "/__init__.py")
            source = sources.get(path, "").removeprefix("\ufeff")
            try:
                with warnings.catch_warnings(action="ignore"):
                    loaded[name] = griffe.visit(own, Path(path), source, parent=parent, modules_collection=collection)
            except (RecursionError, SyntaxError):
                raise Refused(f"{path} is nested too deeply, or is not UTF-8, so its surface cannot be read.") from None
            (collection if parent is None else parent).set_member(own, loaded[name])
        return loaded[name]

    return {name: module(name) for name in paths}


def _entry_points(sources: Mapping[str, str]) -> set[str]:
    found = set()
    for source in sources.values():
        for node in ast.walk(parse(source)):
            if isinstance(node, ast.Call) and _method(node) == "add_argument":
                found |= {f"the flag {text}" for text in _texts(node) if text.startswith("-")}
            elif isinstance(node, ast.Call) and _method(node) in ("add_api_route", "add_route"):
                found |= {f"the route {text}" for text in _texts(node)}
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                calls = [call for call in node.decorator_list if isinstance(call, ast.Call)]
                routes = [(_method(call), text) for call in calls for text in _texts(call)]
                found |= {f"the route {method.upper()} {text}" for method, text in routes if method in _METHODS}
    return found


def _method(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _texts(call: ast.Call) -> list[str]:
    values = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "path")]
    return [value.value for value in values if isinstance(value, ast.Constant) and isinstance(value.value, str)]
