"""The command-line flags, environment variables and HTTP routes that a module of an engine declares."""

import ast
import re
from collections.abc import Iterable, Iterator

from paddock.domain.patch.source import parse
from paddock.domain.patch.tree import Tree

_METHODS = frozenset({"get", "post", "put", "patch", "delete", "head", "options", "websocket"})
_ADDERS = frozenset({"api_route", "add_api_route", "add_route", "Mount"})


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
