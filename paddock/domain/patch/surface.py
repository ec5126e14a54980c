"""The surface gate: a patch may not break an engine's flags, variables, routes and exports, or its campaign's names."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import griffe
from pathspec import GitIgnoreSpec

from paddock.domain.errors import Refused
from paddock.domain.patch.source import Change, deep_recursion, parse
from paddock.domain.patch.tree import Tree

_METHODS = frozenset({"get", "post", "put", "patch", "delete", "head", "options", "websocket"})
_ADDERS = frozenset({"api_route", "add_api_route", "add_route", "Mount"})
Read = Callable[[str], str | None]
"""The text of a file, or None where there is none."""

# Values and defaults are how things get tuned. An annotation binds no caller, nor a base whose members are kept.
_HARMLESS = (
    griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE,
    griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT,
    griffe.BreakageKind.RETURN_CHANGED_TYPE,
    griffe.BreakageKind.CLASS_REMOVED_BASE,
)
_SHOWN = 5


def entry_points(source: str | None, tree: Tree) -> set[str]:
    """Each is named as in a message: "the flag --seed"."""
    if not source or not re.search(rf"""add_argument|{tree.flag_class}|{tree.variable_table}|["']/""", source):
        return set()
    nodes = list(ast.walk(parse(source)))
    return {
        *(f"the flag {flag}" for node in nodes for flag in _flags(node, tree.flag_class)),
        *(f"the route {route}" for node in nodes for route in _routes(node)),
        *(f"the environment variable {name}" for name in _variables(nodes, tree.variable_table)),
    }


def _flags(node: ast.AST, mark: str) -> list[str]:
    if isinstance(node, ast.Call) and _called(node) == "add_argument":
        return _texts(node, "-")
    # The server makes a flag of each field of these classes.
    if isinstance(node, ast.ClassDef) and (node.name.endswith(mark) or mark in _assigned(node)):
        targets = (field.target for field in node.body if isinstance(field, ast.AnnAssign))
        fields = (target.id for target in targets if isinstance(target, ast.Name))
        return [f"--{name.replace('_', '-')}" for name in fields if not name.startswith("_")]
    return []


def _routes(node: ast.AST) -> Iterator[str]:
    calls: list[ast.expr] = getattr(node, "decorator_list", [])
    if isinstance(node, ast.Call):
        # A decorator may be called by hand, as in `app.post("/path")(handler)`.
        calls = [node] if _called(node) in _ADDERS else [node.func]
    for call in calls:
        if isinstance(call, ast.Call):
            yield from (f"{method.upper()} {path}" for path in _texts(call, "/") for method in _methods(call))


def _methods(call: ast.Call) -> list[str]:
    if (called := _called(call)) not in _ADDERS:
        return [called] if called in _METHODS else []
    given = (node for keyword in call.keywords if keyword.arg == "methods" for node in ast.walk(keyword.value))
    return _strings(given) or ["get"]


def _variables(nodes: list[ast.AST], table: str) -> set[str]:
    """The names in the table. In a dict, one whose name no call or lookup is given is no longer read."""
    listed, read = set[str](), set[str]()
    for node in nodes:
        match node:
            case (
                ast.AnnAssign(target=ast.Name(id=name), value=ast.Dict(keys=keys))
                | ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict(keys=keys))
            ) if name == table:
                listed.update(_strings(keys))
            case ast.ClassDef() if node.name == table:
                return _assigned(node)
            case ast.Call():
                read.update(_texts(node, ""))
            case ast.Subscript(slice=ast.Constant(value=str(name))) | ast.Compare(left=ast.Constant(value=str(name))):
                read.add(name)
    return listed & read


def _assigned(node: ast.ClassDef) -> set[str]:
    targets = (target for each in node.body if isinstance(each, ast.Assign) for target in each.targets)
    return {target.id for target in targets if isinstance(target, ast.Name)}


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _texts(call: ast.Call, start: str) -> list[str]:
    values = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "path")]
    return [text for text in _strings(values) if text.startswith(start)]


def _strings(nodes: Iterable[ast.AST | None]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def check_surface(changes: Sequence[Change], tree: Tree, baseline: Read, public: Sequence[str] = ()) -> None:
    if breaks := Surface(tree, baseline, public).breaks(changes):
        more = f"; and {len(breaks) - _SHOWN} more" if len(breaks) > _SHOWN else ""
        raise Refused(f"The public surface changed: {'; '.join(breaks[:_SHOWN])}{more}.")


class Surface:
    """A baseline's public surface. `public` holds the patterns of further modules whose public names must stay."""

    def __init__(self, tree: Tree, baseline: Read, public: Sequence[str] = ()) -> None:
        self._tree, self._baseline, self._public = tree, baseline, GitIgnoreSpec.from_lines(public)
        self._old = _Modules(baseline, tree)
        self._exports = self._old.exports()
        for definition in self._exports.values():
            _ = definition.all_members
        # Only a change to a module that was read for an export, or for what it inherits, can break one.
        self._export_modules = set(self._old.found)

    def breaks(self, changes: Sequence[Change]) -> list[str]:
        modules = [change for change in changes if _module_name(change.path)]
        after = {change.path: change.after for change in modules}

        def patched(path: str) -> str | None:
            return after[path] if path in after else self._baseline(path)

        # A package is imported in place of a module of its name, which would get round a denied path.
        breaks = [
            f"{change.path} hides the module {hidden}"
            for change in modules
            if change.path.endswith("/__init__.py")
            and change.before is None
            and patched(hidden := change.path.removesuffix("/__init__.py") + ".py") is not None
        ]
        breaks += [f"{entry} was removed" for entry in _lost_entry_points(modules, self._tree)]
        new = _Modules(patched, self._tree)
        try:
            if not self._export_modules.isdisjoint(map(self._name, after)):
                breaks += _broken_exports(self._exports, new.exports(), self._tree.package)
            for name in filter(None, map(self._name, self._public.match_files(after))):
                breaks += _broken_names(name, self._old, new)
        except (griffe.CyclicAliasError, RecursionError):
            breaks.append("a public name is imported in a circle, and defined nowhere")
        return list(dict.fromkeys(breaks))

    def _name(self, path: str) -> str | None:
        return _module_name(path.removeprefix(self._tree.root))


def _lost_entry_points(modules: Sequence[Change], tree: Tree) -> list[str]:
    """A flag may move to another file. That another command already had one of its name does not excuse its loss."""
    lost, gained = set[str](), set[str]()
    for change in modules:
        before, after = entry_points(change.before, tree), entry_points(change.after, tree)
        lost |= before - after
        gained |= after - before
    return sorted(lost - gained)


class _Modules(griffe.ModulesCollection):
    """Reads modules on demand, so that a name is followed to where it moved, or to the class that it is inherited from.

    A module is not made a member of its package, where it would hide the class in `from .Kernel import Kernel`.
    """

    def __init__(self, read: Read, tree: Tree) -> None:
        super().__init__()
        self._read: Read = lambda path: read(tree.root + path)
        self._package = tree.package
        self.found: dict[str, griffe.Module | None] = {}

    def get_member(self, key: str | Sequence[str]) -> griffe.Object | griffe.Alias:
        name, _, own = (key if isinstance(key, str) else ".".join(key)).rpartition(".")
        if (module := self.find(name)) is None:
            raise KeyError(key)
        return module.members[own]

    __getitem__ = get_member

    def find(self, name: str) -> griffe.Module | None:
        if name not in self.found:
            stem = name.replace(".", "/")
            paths = (path for path in (f"{stem}/__init__.py", f"{stem}.py") if _module_name(path) == name)
            modules = (self._visit(name, path, source) for path in paths if (source := self._read(path)) is not None)
            self.found[name] = next(modules, None)
        return self.found[name]

    def exports(self) -> dict[str, griffe.Object]:
        """The definition of each name in the package's `__all__` that can be imported."""
        if (package := self.find(own := self._package)) is None:
            return {}
        # Names may be imported on first use, by a table of ".module:name". Type checkers see other imports.
        paths = {name: f"{own}.{name}" for name, member in package.members.items() if member.runtime}
        for table in ast.walk(parse(self._read(f"{own}/__init__.py") or "")):
            for entry in zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ():
                match entry:
                    case ast.Constant(value=str(name)), ast.Constant(value=str(target)) if ":" in target:
                        paths[name] = own * target.startswith(".") + target.replace(":", ".")
        found = {name: self._definition(paths[name]) for name in map(str, package.exports or ()) if name in paths}
        return {name: definition for name, definition in found.items() if definition is not None}

    def _definition(self, path: str) -> griffe.Object | None:
        """Follows imports, and `Name = Class` or `name = Class(...)` to the class."""
        try:
            found = self.get_member(path)
            found = found.final_target if isinstance(found, griffe.Alias) else found
        except (KeyError, griffe.AliasResolutionError):
            return None
        if isinstance(found, griffe.Attribute) and isinstance(found.value, griffe.ExprName | griffe.ExprCall):
            return self._definition(found.value.canonical_path) or found
        return found

    def _visit(self, name: str, path: str, source: str) -> griffe.Module:
        *packages, own = name.split(".")
        parent = None
        for package in packages:
            parent = griffe.Module(package, filepath=Path(package, "__init__.py"), parent=parent)
        source = source.removeprefix("\ufeff")
        try:
            with warnings.catch_warnings(action="ignore"), deep_recursion():
                return griffe.visit(own, Path(path), source, parent=parent, modules_collection=self)
        except Exception as error:
            # griffe trips over some valid code. A retry would too, and hold up every later patch.
            raise Refused(f"The public surface of {path} cannot be read: {error!r}.") from None


def _module_name(path: str) -> str | None:
    """None for a file that Python would not import under a dotted name."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return ".".join(parts) if path.endswith(".py") and all(part and "." not in part for part in parts) else None


def _broken_exports(old: dict[str, griffe.Object], new: dict[str, griffe.Object], package: str) -> Iterator[str]:
    for name, definition in old.items():
        if name not in new:
            yield f"the export {package}.{name} was removed"
        else:
            yield from _breakages(_exporting(package, name, definition), _exporting(package, name, new[name]))


def _exporting(package: str, name: str, definition: griffe.Object) -> griffe.Module:
    """A module that holds this one definition, as griffe compares only members."""
    module, definition.public = griffe.Module(package), True
    module.members[name] = definition
    return module


def _broken_names(name: str, old: _Modules, new: _Modules) -> Iterator[str]:
    if any(part.startswith("_") for part in name.split(".")) or (before := old.find(name)) is None:
        return
    if (after := new.find(name)) is None:
        yield f"the module {name} was removed"
    else:
        yield from _breakages(before, after)


def _breakages(before: griffe.Module, after: griffe.Module) -> Iterator[str]:
    _restore(before, after)
    for breakage in (found for found in griffe.find_breaking_changes(before, after) if found.kind not in _HARMLESS):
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
