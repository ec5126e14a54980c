"""Numbers the Python names whose spelling cannot matter. Where that is in doubt, a name stays as it is."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from paddock.domain.patch.scopes import Function, Mention, Names, Scope

_SEE_LOCALS = {"locals", "vars", "dir", "eval", "exec"}
_SEE_GLOBALS = _SEE_LOCALS | {"globals"}
_SEE_ANY_NAME = {"f_locals", "f_globals", "f_code", "__code__", "__globals__", "getargvalues", "getclosurevars"}
_SEE_ANY_NAME |= {"builtins", "__builtins__"}
_OWN_NAME = {"__name__", "__qualname__"}
# «_name» is a private global, and «_name 0 x» the first parameter of the function that it names.
_MARK = re.compile(r"«([^ »]+)(?: (\d+) ([^»]+))?»")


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
