"""Rebuilds the kernels for a patch: the units that it reaches are compiled, and linked with the baseline's others."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from paddock.adapters.building.build import Rebuilt
from paddock.adapters.hardware import compilers_at_once
from paddock.adapters.vllm.build.confined import Confined, Failed, Limits, lay_out
from paddock.adapters.vllm.build.kernels import BINDINGS, LIBRARY, PRECOMPILED, PRELUDE, Objects, without_onednn
from paddock.domain.errors import PlatformFault

log = logging.getLogger("paddock")

LIMITS = Limits()
# The interpreter supplies Python's own symbols when it loads the library.
_UNDEFINED = re.compile(r"undefined reference to `(?!_?Py[A-Z_]).*")


def units_reached(reads: Mapping[str, Collection[str]], changed: Collection[str], new: Collection[str]) -> list[str]:
    """A unit that reads a changed file, or a namesake of a new one, which the compiler may now find first."""
    names = {PurePosixPath(path).name for path in new}
    return [
        unit
        for unit, files in reads.items()
        if any(file in changed or file.rpartition("/")[2] in names for file in files)
    ]


def hides_a_header(new: Iterable[str], headers: Iterable[str]) -> bool:
    """csrc/ is searched before torch's and the system's folders, so csrc/ATen/ATen.h stands in for <ATen/ATen.h>."""
    endings = tuple(f"/{path.removeprefix('csrc/')}" for path in new)
    return any(header.endswith(endings) for header in headers)


def rebuild(objects: Objects, files: Mapping[str, str | None], *, sandboxed: bool, limits: Limits = LIMITS) -> Rebuilt:
    """`files` are the changed ones under csrc/. None deletes one."""
    new = [path for path in files if not (objects.folder / path).exists()]
    precompiled = not hides_a_header(new, objects.reads(PRELUDE))
    reads = {unit: objects.reads(unit) for unit in objects.units}
    units = tuple(units_reached(reads, files, new)) if precompiled else objects.units
    reused = len(objects.units) - len(units)
    if not units:
        return Rebuilt(units, reused)
    log.info("Compiling %d of %d kernel files", len(units), len(objects.units))
    try:
        with tempfile.TemporaryDirectory(prefix="paddock-kernels-") as scratch:
            _lay_out(objects, files, Path(scratch), precompiled=precompiled)
            build = _Build(objects, Path(scratch), limits, sandboxed=sandboxed)
            try:
                library = build.library(units)
            except Failed as failure:
                _Build(objects, objects.folder, LIMITS, sandboxed=sandboxed).check_tools(Path(scratch))
                return Rebuilt(units, reused, build.log, failure=str(failure))
            return Rebuilt(units, reused, build.log, {LIBRARY: library})
    except OSError as error:
        raise PlatformFault(f"The kernels cannot be built: {error}") from error


def _lay_out(objects: Objects, files: Mapping[str, str | None], folder: Path, *, precompiled: bool) -> None:
    edits = {path: text and (without_onednn(text) if path == BINDINGS else text) for path, text in files.items()}
    lay_out(objects.folder, edits, folder)
    shutil.copy(objects.folder / PRELUDE, folder)
    if precompiled:
        (folder / PRECOMPILED).symlink_to(objects.folder / PRECOMPILED)


class _Build:
    def __init__(self, objects: Objects, folder: Path, limits: Limits, *, sandboxed: bool) -> None:
        self._objects, self._tools, self._folder = objects, objects.toolchain, folder
        readable = (objects.folder, self._tools.torch, self._tools.python_headers)
        self._confined = Confined(folder, readable, limits, sandboxed=sandboxed)

    @property
    def log(self) -> str:
        return self._confined.log

    def library(self, units: Sequence[str]) -> bytes:
        pool = ThreadPoolExecutor(compilers_at_once())
        try:
            fresh = dict(zip(units, pool.map(self._compile, units), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        objects = [fresh.get(unit) or self._objects.file(unit) for unit in self._objects.units]
        target = self._folder / "linked" / "kernels.so"
        command = [*self._tools.link(objects, target), "-Wl,-z,defs,--warn-unresolved-symbols"]
        self._confined.step("link", command, target, "The kernels do not link")
        if undefined := _UNDEFINED.search(self._confined.outputs["link"]):
            raise Failed(f"The kernels do not link: {undefined[0]}")
        self._confined.outputs["link"] = ""
        return target.read_bytes()

    def check_tools(self, scratch: Path) -> None:
        """A failure is the patch's only if the same tools can compile an empty unit, and link the baseline's."""
        (out := scratch / "check").mkdir()
        objects = [*map(self._objects.file, self._objects.units), out / "empty.o"]
        compiling = ["g++", "-std=c++20", "-x", "c++", "-c", os.devnull, "-o", str(objects[-1])]
        for command in (compiling, self._tools.link(objects, out / "kernels.so")):
            if not (finished := self._confined.run(command, out)).ok:
                raise PlatformFault(f"The compiler fails even without the patch: {finished.message}")

    def _compile(self, unit: str) -> Path:
        target = self._folder / "compiled" / unit / "unit.o"
        command = [*self._tools.compile(unit, target), "-fmax-errors=20"]
        return self._confined.step(f"compile {unit}", command, target, f"{unit} does not compile")
