"""Which variable each name in a Python module stands for."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Function = ast.FunctionDef | ast.AsyncFunctionDef
Use = Literal["bound", "declared", "called", "kept", "read"]
"""`called` is with positional arguments alone. `kept` is returned, stored in an attribute, or called in another way."""


@dataclass(eq=False)
class Scope:
    """`outermost` is the function around it that no other function holds."""

    kind: Literal["module", "class", "function", "comprehension"]
    parent: "Scope | None" = None
    outermost: "Scope | None" = None
    bound: set[str] = field(default_factory=set)
    declared: dict[str, type[ast.Global | ast.Nonlocal]] = field(default_factory=dict)

    def inner(self, kind: Literal["class", "function", "comprehension"]) -> "Scope":
        scope = Scope(kind, self, self.outermost)
        if scope.outermost is None and kind != "class":
            scope.outermost = scope
        return scope

    def owner_of(self, name: str) -> "Scope":
        scope = self
        while scope.parent:
            if scope is self or scope.kind != "class":
                if scope.declared.get(name) is ast.Global:
                    break
                if name in scope.bound and name not in scope.declared:
                    return scope
            scope = scope.parent
        while scope.parent:
            scope = scope.parent
        return scope


@dataclass(slots=True)
class Mention:
    """A name in the tree: it is `node`'s field `place`, or that item of its `names`."""

    name: str
    scope: Scope
    use: Use
    node: ast.AST
    place: str | int

    def respell(self, name: str) -> None:
        if isinstance(self.place, str):
            setattr(self.node, self.place, name)
        elif isinstance(self.node, ast.Global | ast.Nonlocal):
            self.node.names[self.place] = name


class Names:
    """A module's mentions in a fixed order, and the words in it that are not variables."""

    def __init__(self, tree: ast.Module) -> None:
        self.module = Scope("module")
        self.mentions: list[Mention] = []
        self.attributes: list[ast.Attribute] = []
        self.words: set[str] = set()
        self.strings: set[str] = set()
        self.imports: dict[ast.AST, ast.ImportFrom] = {}
        self.has_type_parameters = False
        self._visit(tree, self.module)

    def _note(self, name: str, scope: Scope, use: Use, node: ast.AST, place: str | int) -> None:
        if use == "bound":
            scope.bound.add(name)
        self.mentions.append(Mention(name, scope, use, node, place))

    def _each(self, nodes: Iterable[ast.AST | None], scope: Scope) -> None:
        for node in nodes:
            if node is not None:
                self._visit(node, scope)

    def _visit(self, node: ast.AST, scope: Scope, use: Use = "read") -> None:
        match node:
            case ast.Name():
                self._note(node.id, scope, "bound" if not isinstance(node.ctx, ast.Load) else use, node, "id")
            case ast.Attribute():
                self.attributes.append(node)
                self.words.add(node.attr)
                self._visit(node.value, scope)
            case ast.Constant():
                if isinstance(node.value, str):
                    self.strings.add(node.value)
                    self.words.update(re.findall(r"\w+", node.value))
            case ast.Expr(value=ast.Constant()):
                pass
            case ast.Call():
                self._visit(node.func, scope, "kept" if node.keywords else "called")
                self.words.update(keyword.arg for keyword in node.keywords if keyword.arg)
                self._each([*node.args, *node.keywords], scope)
            case ast.Return(value=ast.Name() as name):
                self._visit(name, scope, "kept")
            case ast.Assign(targets=[ast.Attribute() as target], value=ast.Name() as name):
                self._visit(target, scope)
                self._visit(name, scope, "kept")
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda() | ast.ClassDef():
                self._definition(node, scope)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                first, *others = node.generators
                self._visit(first.iter, scope)
                results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                self._each([first.target, *first.ifs, *others, *results], scope.inner("comprehension"))
            case ast.NamedExpr():
                self._visit(node.value, scope)
                while scope.kind == "comprehension" and scope.parent:
                    scope = scope.parent
                self._visit(node.target, scope)
            case ast.Global() | ast.Nonlocal():
                for at, declared in enumerate(node.names):
                    scope.declared[declared] = type(node)
                    self._note(declared, scope, "declared", node, at)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case _:
                if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
                    self._note(node.name, scope, "bound", node, "name")
                elif isinstance(node, ast.MatchMapping) and node.rest:
                    self._note(node.rest, scope, "bound", node, "rest")
                elif isinstance(node, ast.MatchClass):
                    self.words.update(node.kwd_attrs)
                self.has_type_parameters |= type(node).__name__ == "TypeAlias"
                for child in ast.iter_child_nodes(node):
                    self._visit(child, scope)

    def _definition(self, node: Function | ast.Lambda | ast.ClassDef, scope: Scope) -> None:
        self.has_type_parameters |= bool(getattr(node, "type_params", None))
        if not isinstance(node, ast.Lambda):
            self._note(node.name, scope, "bound", node, "name")
            self._each(node.decorator_list, scope)
        if isinstance(node, ast.ClassDef):
            self._each([*node.bases, *node.keywords], scope)
            self._each(node.body, scope.inner("class"))
            return
        given, inner = node.args, scope.inner("function")
        self._each([*given.defaults, *given.kw_defaults, getattr(node, "returns", None)], scope)
        for parameter in filter(None, [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]):
            self._each([parameter.annotation], scope)
            self._note(parameter.arg, inner, "bound", parameter, "arg")
        self._each([node.body] if isinstance(node, ast.Lambda) else node.body, inner)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if alias.asname:
                self.words.update(alias.name.split("."))
                self._note(alias.asname, scope, "bound", alias, "asname")
                continue
            self._note(alias.name.partition(".")[0], scope, "bound", alias, "name")
            if isinstance(node, ast.ImportFrom):
                self.imports[alias] = node
