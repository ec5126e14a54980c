"""Runs in SGLang's environment on a CPU, in place of compiled code that SGLang imports and need not call there.

Nothing here computes. Whatever is called raises an error.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn


class _Kernels(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise NotImplementedError(f"{self.__name__}.{name} is a compiled kernel, which this CPU build lacks")

        if name.startswith("__"):
            raise AttributeError(name)
        return refuse


class _Finder:
    is_declared = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == "torchvision._meta_registrations" and not self.is_declared:
            self.is_declared = True
            _declare_operators()
        # SGLang does without `scalar_type` by itself.
        if name.partition(".")[0] == "sgl_kernel" and name != "sgl_kernel.scalar_type":
            loader: Any = self
            return ModuleSpec(name, loader, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Kernels(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _declare_operators() -> None:
    """torchvision's library for CUDA does not load beside a CPU's torch, and its import then misses these two."""
    if not import_module("torchvision.extension")._has_ops():
        for name in ("nms", "qnms"):
            import_module("torch").library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


if __name__ == "paddock_stand_ins":
    sys.meta_path.insert(0, _Finder())
