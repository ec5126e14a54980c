"""vLLM's public surface: its names and parameters, its command-line flags and its HTTP routes."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import griffe

from paddock.domain.errors import Refused
from paddock.domain.patch.source import Change, parse

Read = Callable[[str], str | None]
"""The text of a file, or None where there is none."""

_METHODS = frozenset({"get", "post", "put", "patch", "delete", "head", "options", "websocket", "api_route"})
_MAY_HAVE_ENTRY_POINTS = re.compile(r"""add_argument|add_\w*route|["']/""")
# Values are how things get tuned, and a return annotation binds no caller.
_HARMLESS = (griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE, griffe.BreakageKind.RETURN_CHANGED_TYPE)
_SHOWN = 5


def check_surface(changes: Sequence[Change], baseline: Read) -> None:
    modules = [change for change in changes if _module_name(change.path)]
    before = {change.path: change.before for change in modules}
    after = {change.path: change.after for change in modules}

    def patched(path: str) -> str | None:
        return after[path] if path in after else baseline(path)

    breaks = [
        f"{path} hides the module {hidden}"
        for path in after
        if path.endswith("/__init__.py")
        and before[path] is None
        and patched(hidden := path.removesuffix("/__init__.py") + ".py") is not None
    ]
    # Compared across all changed files, so that a flag or a route may move between them.
    if entry_points := _entry_points(before.values()):
        breaks += [f"{entry} was removed" for entry in sorted(entry_points - _entry_points(after.values()))]
    breaks += dict.fromkeys(_broken_names(before, _Modules(before.get), _Modules(patched)))
    if breaks:
        more = f"; and {len(breaks) - _SHOWN} more" if len(breaks) > _SHOWN else ""
        raise Refused(f"The public surface changed: {'; '.join(breaks[:_SHOWN])}{more}.")


class _Modules(griffe.ModulesCollection):
    """Reads modules on demand, so that a name is followed to where it moved, or to the class that it is inherited from.

    A module is not made a member of its package, where it would hide the class in `from .Kernel import Kernel`.
    """

    def __init__(self, read: Read) -> None:
        super().__init__()
        self._read = read
        self._found: dict[str, griffe.Module | None] = {}

    def get_member(self, key: str | Sequence[str]) -> griffe.Object | griffe.Alias:
        name, _, own = (key if isinstance(key, str) else ".".join(key)).rpartition(".")
        if (module := self.find(name)) is None:
            raise KeyError(key)
        return module.members[own]

    __getitem__ = get_member

    def find(self, name: str) -> griffe.Module | None:
        if name not in self._found:
            stem = name.replace(".", "/")
            paths = (path for path in (f"{stem}/__init__.py", f"{stem}.py") if _module_name(path) == name)
            modules = (self._visit(name, path, source) for path in paths if (source := self._read(path)) is not None)
            self._found[name] = next(modules, None)
        return self._found[name]

    def _visit(self, name: str, path: str, source: str) -> griffe.Module:
        *packages, own = name.split(".")
        parent = None
        for package in packages:
            parent = griffe.Module(package, filepath=Path(package, "__init__.py"), parent=parent)
        source = source.removeprefix("\ufeff")
        try:
            with warnings.catch_warnings(action="ignore"):
                return griffe.visit(own, Path(path), source, parent=parent, modules_collection=self)
        except Exception as error:
            # griffe trips over some valid code. A retry would too, and hold up every later patch.
            raise Refused(f"The public surface of {path} cannot be read: {error!r}.") from None


def _module_name(path: str) -> str | None:
    """None for a file that Python would not import under a dotted name."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return ".".join(parts) if path.endswith(".py") and all(part and "." not in part for part in parts) else None


def _broken_names(paths: Iterable[str], old: _Modules, new: _Modules) -> Iterator[str]:
    for name in filter(None, map(_module_name, paths)):
        if any(part.startswith("_") for part in name.split(".")) or (before := old.find(name)) is None:
            continue
        if (after := new.find(name)) is None:
            yield f"the module {name} was removed"
            continue
        try:
            _restore(before, after)
            breakages = [found for found in griffe.find_breaking_changes(before, after) if found.kind not in _HARMLESS]
        except (griffe.CyclicAliasError, RecursionError):
            yield f"a name in {name} is imported in a circle, and defined nowhere"
            continue
        for breakage in breakages:
            values = (breakage.old_value, breakage.new_value)
            parameter = next((f"({value.name})" for value in values if isinstance(value, griffe.Parameter)), "")
            yield f"{breakage.obj.path}{parameter}: {breakage.kind.value.lower()}"


def _restore(before: griffe.Object, after: griffe.Object) -> None:
    """Puts back in `after` what it now imports or inherits, as griffe compares no definition with an alias."""
    members = after.all_members
    for name, old in before.members.items():
        new = members.get(name)
        if isinstance(new, griffe.Alias) and not old.is_alias:
            with suppress(griffe.AliasResolutionError):
                new = after.members[name] = new.final_target
        if isinstance(old, griffe.Class) and isinstance(new, griffe.Class):
            _restore(old, new)


def _entry_points(sources: Iterable[str | None]) -> set[str]:
    found = set()
    for source in (source for source in sources if source and _MAY_HAVE_ENTRY_POINTS.search(source)):
        for node in ast.walk(parse(source)):
            decorators: list[ast.expr] = []
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                decorators = node.decorator_list
            elif isinstance(node, ast.Call):
                # A decorator may be called by hand, as in `app.post("/path")(handler)`.
                decorators = [node.func]
                if _method(node) == "add_argument":
                    found |= {f"the flag {text}" for text in _texts(node) if text.startswith("-")}
                elif _method(node) in ("add_api_route", "add_route"):
                    found |= {f"the route {text}" for text in _texts(node)}
            for call in decorators:
                if isinstance(call, ast.Call) and _method(call) in _METHODS:
                    found |= {f"the route {_method(call).upper()} {text}" for text in _texts(call)}
    return found


def _method(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _texts(call: ast.Call) -> list[str]:
    values = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "path")]
    return [value.value for value in values if isinstance(value, ast.Constant) and isinstance(value.value, str)]
