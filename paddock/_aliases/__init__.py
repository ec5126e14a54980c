"""Keeps the import paths of earlier releases working. Each gives the same module object as today's path."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from paddock._aliases.table import MODULES, NAMES

_ROOTS = {MODULES[former]: former for former in ("domain", "services", "resources")}


class _Alias:
    """Finds and loads the former paths inside one top-level package."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(self._prefix) or _today(name) == name or not _exists(_today(name)):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        replace_module(module.__name__)


def serve(package: str, *, first: bool = False) -> None:
    """A package that is itself an alias must go `first`, or Python would load its modules a second time."""
    sys.meta_path.insert(0 if first else len(sys.meta_path), _Alias(package))


def replace_module(former: str) -> None:
    sys.modules[former] = import_module(_today(former))
    _restore_names()


def _today(name: str) -> str:
    # `from services import quiet` asks for paddock.services.quiet, since that is what the package calls itself.
    return _translated(_translated(name, _ROOTS), MODULES)


def _translated(name: str, table: dict[str, str]) -> str:
    prefix = max((each for each in table if f"{name}.".startswith(f"{each}.")), key=len, default=None)
    return name if prefix is None else table[prefix] + name.removeprefix(prefix)


def _exists(name: str) -> bool:
    from importlib.util import find_spec

    return find_spec(name) is not None


@cache
def _restore_names() -> None:
    for former, today in NAMES.items():
        (module, _, name), (source, _, new_name) = former.rpartition("."), today.rpartition(".")
        setattr(import_module(_today(module)), name, getattr(import_module(source), new_name))
