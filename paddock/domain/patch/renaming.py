"""Numbers the Python names whose spelling cannot matter. Where that is in doubt, a name stays as it is."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

Function = ast.FunctionDef | ast.AsyncFunctionDef
Use = Literal["bound", "declared", "called", "kept", "read"]
"""`called` is with positional arguments alone. `kept` is returned, stored in an attribute, or called in another way."""

_SEE_LOCALS = {"locals", "vars", "dir", "eval", "exec"}
_SEE_GLOBALS = _SEE_LOCALS | {"globals"}
_SEE_ANY_NAME = {"f_locals", "f_globals", "f_code", "__code__", "__globals__", "getargvalues", "getclosurevars"}
_SEE_ANY_NAME |= {"builtins", "__builtins__"}
_OWN_NAME = {"__name__", "__qualname__"}
# «_name» is a private global, and «_name 0 x» the first parameter of the function that it names.
_MARK = re.compile(r"«([^ »]+)(?: (\d+) ([^»]+))?»")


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
    """Which variable each name in a module stands for: its mentions in a fixed order, and its other words."""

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


class Alias(str):
    """A stand-in for a name. No text of a program is spelled like one."""


@dataclass
class Findings:
    """What one module shows of the private globals, which are numbered across the whole patch."""

    sees_any_name: bool = False
    pinned: set[str] = field(default_factory=set)
    defined: set[str] = field(default_factory=set)
    passed_on: set[str] = field(default_factory=set)
    imports: list[tuple[str, ast.ImportFrom]] = field(default_factory=list)


def rename(tree: ast.Module) -> Findings:
    """Numbers the local variables in place, and marks the private globals for `number_private_names`."""
    names = Names(tree)
    if _sees_any_name(names):
        return Findings(sees_any_name=True)
    return _Renaming(names).run()


def number_private_names(
    texts: Mapping[str, str], findings: Mapping[str, Findings], taken: Collection[str]
) -> dict[str, str]:
    """`texts` hold marks. `taken` are words that mean something outside the patch's own Python code."""
    pinned = {*taken, *(name for found in findings.values() for name in found.pinned)}
    for path, found in findings.items():
        for name, statement in found.imports:
            if not any(name in findings[file].defined for file in _files_of(statement, path) if file in findings):
                pinned.add(name)
    passed_on = {name for found in findings.values() for name in found.passed_on}
    numbers: dict[str, int] = {}

    def number(mark: re.Match[str]) -> str:
        name, position, parameter = mark.groups()
        if name in pinned:
            return mark[0]
        if position is None:
            return f"«#{numbers.setdefault(name, len(numbers))}»"
        return f"«#{numbers.setdefault(name, len(numbers))} {position} {parameter if name in passed_on else ''}»"

    return {path: _MARK.sub(number, texts[path]) for path in sorted(texts)}


class _Renaming:
    def __init__(self, names: Names) -> None:
        self._names, self._found = names, Findings(pinned=set(names.words))
        self._variables: dict[tuple[Scope, str], list[Mention]] = {}
        for mention in names.mentions:
            self._variables.setdefault((mention.scope.owner_of(mention.name), mention.name), []).append(mention)
        self._seen_into = {m.scope.outermost for m in names.mentions if m.name in _SEE_LOCALS}
        self._reads_names = any(map(_reads_a_name, names.attributes)) or not names.strings.isdisjoint(_OWN_NAME)
        self._sees_globals = any(
            name in _SEE_GLOBALS and scope is names.module for scope, name in self._variables
        ) or not names.words.isdisjoint({"modules", "__dict__", "getmembers"})
        # A function comes before its parameters, and says here which of them may go, and under which mark.
        self._free_parameters: dict[ast.AST, str | None] = {}

    def run(self) -> Findings:
        counts: Counter[Scope | None] = Counter()
        for (scope, name), mentions in self._variables.items():
            alias = None
            if scope.kind == "module":
                alias = self._global(name, mentions)
            elif scope.kind == "class" or any(map(_is_plain_import, mentions)):
                # An attribute is the global of that name until it is bound, and an import may be another file's.
                self._found.pinned.add(name)
            elif self._is_free_local(scope, name, mentions):
                alias = self._free_parameters.get(mentions[0].node) or f"${counts[scope.outermost]}"
                counts[scope.outermost] += 1
            for mention in mentions if alias else ():
                mention.respell(Alias(alias))
        return self._found

    def _global(self, name: str, mentions: list[Mention]) -> str | None:
        if not name.startswith("_") or "__" in name:
            return None
        bindings = [mention.node for mention in mentions if mention.use == "bound"]
        imported = [mention.node for mention in mentions if _is_plain_import(mention)]
        is_foreign = not bindings or any(alias not in self._names.imports for alias in imported)
        if is_foreign or self._sees_globals or self._name_shows(mentions):
            self._found.pinned.add(name)
        self._found.imports += [(name, self._names.imports[a]) for a in imported if a in self._names.imports]
        if len(bindings) > len(imported):
            self._found.defined.add(name)
        if any(mention.use in ("kept", "read") for mention in mentions):
            self._found.passed_on.add(name)
        for mention in mentions:
            if isinstance(function := mention.node, Function) and mention.scope.kind == "module":
                for at, parameter in enumerate(function.args.args):
                    self._free_parameters[parameter] = f"«{name} {at} {parameter.arg}»"
        return f"«{name}»"

    def _is_free_local(self, scope: Scope, name: str, mentions: list[Mention]) -> bool:
        # Within a class, Python respells a name that starts with two underscores.
        if scope.outermost in self._seen_into or "__" in name:
            return False
        if all(mention.use in ("bound", "declared", "called") for mention in mentions):
            for function in (m.node for m in mentions if isinstance(m.node, Function) and not m.node.decorator_list):
                given = function.args
                self._free_parameters |= dict.fromkeys(
                    filter(None, [*given.posonlyargs, *given.args, given.vararg, given.kwarg])
                )
        if isinstance(first := mentions[0].node, ast.arg) and first not in self._free_parameters:
            return False
        return not self._name_shows(mentions)

    def _name_shows(self, mentions: list[Mention]) -> bool:
        """A function or a class knows its name, and code that is handed it may file it under that name."""
        definitions = [m.node for m in mentions if isinstance(m.node, Function | ast.ClassDef)]
        if any(isinstance(node, ast.ClassDef) or node.decorator_list for node in definitions):
            return True
        uses = {mention.use for mention in mentions}
        may_be_one = bool(definitions) or any(map(_is_plain_import, mentions))
        return may_be_one and ("read" in uses or ("kept" in uses and self._reads_names))


def _is_plain_import(mention: Mention) -> bool:
    return isinstance(mention.node, ast.alias) and mention.place == "name"


def _sees_any_name(names: Names) -> bool:
    """Through a frame, or through one of the built-in functions under another name."""
    renamed = (m for m in names.mentions if m.name in _SEE_GLOBALS and m.use != "called")
    return (
        names.has_type_parameters
        or not names.words.isdisjoint(_SEE_ANY_NAME | {"locals", "globals"})
        or any(m.name in _SEE_ANY_NAME for m in names.mentions)
        or any(m.scope.owner_of(m.name) is names.module for m in renamed)
    )


def _reads_a_name(attribute: ast.Attribute) -> bool:
    """The name of something that may be a function."""
    match attribute.value:
        case ast.Attribute(attr="__class__") | ast.Call(func=ast.Name(id="type")) | ast.Name(id="cls"):
            return False
    return attribute.attr in _OWN_NAME


def _files_of(statement: ast.ImportFrom, path: str) -> tuple[str, str]:
    package = PurePosixPath(path).parts[: -statement.level] if statement.level else ()
    stem = "/".join([*package, *filter(None, (statement.module or "").split("."))])
    return f"{stem}.py", f"{stem}/__init__.py"
