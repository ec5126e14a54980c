"""The patched files: their syntax, and the fingerprint that is their identity."""

import ast
import json
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.overrides import Overrides
from paddock.domain.patch import c_text
from paddock.domain.patch.renaming import Alias, Findings, number_private_names, rename

# Python refuses to write a number of more than 4300 decimal digits.
_TOO_LONG_FOR_DECIMAL = 10**4300


@dataclass(frozen=True)
class Meaning:
    """A file less its comments, its layout and the spelling of its local names. Only Python has `findings`."""

    text: str | None
    findings: Findings | None = None


@dataclass(frozen=True)
class Change:
    """One file's text in the baseline and after the patch; None where it does not exist."""

    path: str
    before: str | None
    after: str | None

    @cached_property
    def meaning(self) -> Meaning:
        return _meaning(self.path, self.after)


class PatchedFiles(Frozen):
    """The files that an entry changes, and its settings. None deletes a file."""

    files: Mapping[str, str | None]
    overrides: Overrides = Field(default=Overrides(), exclude_if=lambda given: not given)


def check_syntax(changes: Sequence[Change]) -> None:
    for change in changes:
        if change.after is None:
            continue
        try:
            if change.path.endswith(".py"):
                # Compiling runs nothing, and finds what parsing does not, such as a return outside a function.
                _compile(change.after, flags=0)
            _ = change.meaning
        except SyntaxError as error:
            where = f"{change.path} line {error.lineno}" if error.lineno else change.path
            raise Refused(f"{where} is not valid Python: {error.msg}.") from None
        except json.JSONDecodeError as error:
            raise Refused(f"{change.path} line {error.lineno} is not valid JSON: {error.msg}.") from None
        except (RecursionError, MemoryError):
            raise Refused(f"{change.path} is nested too deeply to be parsed.") from None
        except ValueError as error:
            raise Refused(f"{change.path} cannot be parsed: {error}.") from None


def fingerprint(changes: Sequence[Change], settings: str = "") -> str:
    """Hashes the files whose meaning changed, so that a comment added to one more file makes no new patch."""
    real = [change for change in changes if change.meaning.text != _meaning(change.path, change.before).text]
    findings = {c.path: c.meaning.findings for c in real if c.meaning.findings}
    texts = {c.path: c.meaning.text for c in real}
    if any(found.sees_any_name for found in findings.values()):
        # Such code can see the names in the patch's other files too.
        for change in (change for change in changes if change.meaning.findings):
            after = _with_names(change.after)
            if change.path in texts or after != _with_names(change.before):
                texts[change.path] = after
    else:
        others = [*(c.before for c in real), *(c.meaning.text for c in real if c.path not in findings)]
        taken = {word for text in others for word in re.findall(r"\b_\w*", text or "")}
        texts |= number_private_names({path: texts[path] or "" for path in findings}, findings, taken)
    return sha256(json.dumps(texts, sort_keys=True).encode() + settings.encode())


def parse(source: str) -> ast.Module:
    tree = _compile(source, flags=ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    return tree


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room to walk the deepest syntax tree that Python compiles. Each `elif` is one level of it."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(30_000)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def _compile(source: str, flags: int) -> object:
    with warnings.catch_warnings(action="ignore"):
        # From bytes, so that a coding comment has the effect that it will have in the engine.
        return compile(source.encode(), "<patched>", "exec", flags=flags, dont_inherit=True)


def _meaning(path: str, text: str | None) -> Meaning:
    if text is not None and path.endswith(".py"):
        tree = parse(text)
        with deep_recursion():
            findings = rename(tree)
            return Meaning(_spell(tree), findings)
    if text is not None and path.endswith(".json"):
        return Meaning(json.dumps(json.loads(text), sort_keys=True))
    if text is not None and path.endswith(c_text.SUFFIXES):
        tokens = c_text.tokens_of(text)
        return Meaning(json.dumps(text if tokens is None else tokens))
    return Meaning(text)


def _with_names(text: str | None) -> str | None:
    with deep_recursion():
        return text and _spell(parse(text))


def _spell(node: object) -> str:
    """Like `ast.dump`, less docstrings, and less the empty fields that differ between versions of Python."""
    if isinstance(node, ast.Constant):
        value = node.value
        return hex(value) if isinstance(value, int) and value >= _TOO_LONG_FOR_DECIMAL else ascii(value)
    # No generators: they are slower, and recursion through one would use up the C stack.
    if isinstance(node, ast.AST):
        fields = []
        for name in node._fields:
            if (field := getattr(node, name, None)) is not None and (text := _spell(field)) != "[]":
                fields.append(f"{name}={text}")
        return f"{type(node).__name__}({','.join(fields)})"
    if isinstance(node, list):
        return f"[{','.join([_spell(item) for item in node if not _is_docstring(item)])}]"
    if isinstance(node, Alias):
        return node
    # In a list, None marks an absent default or key, which is not the constant None.
    return "_" if node is None else ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
