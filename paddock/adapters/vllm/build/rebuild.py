"""Rebuilds the kernels for a patch: the units that it reaches are compiled, and linked with the baseline's others."""

import logging
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from paddock.adapters.vllm.build.confined import Confined, Finished, Limits
from paddock.adapters.vllm.build.kernels import (
    BINDINGS,
    PRECOMPILED,
    PRELUDE,
    Objects,
    compilers_at_once,
    without_onednn,
)
from paddock.domain.errors import PlatformFault
from paddock.domain.patch.kernels import hides_a_header, units_reached

log = logging.getLogger("paddock")

LIMITS = Limits()
_ERROR = re.compile(r"(?im)^.*(error:|multiple definition of|out of memory|memory exhausted|size limit exceeded).*$")
# The interpreter supplies Python's own symbols when it loads the library.
_UNDEFINED = re.compile(r"undefined reference to `(?!_?Py[A-Z_]).*")


@dataclass(frozen=True)
class Rebuilt:
    """`library` is None if there is a `failure`, which is the patch's, or if the patch reaches no unit."""

    compiled: tuple[str, ...]
    reused: int
    log: str = ""
    library: bytes | None = None
    failure: str | None = None


class _Failed(Exception):
    pass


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
            except _Failed as failure:
                _Build(objects, objects.folder, LIMITS, sandboxed=sandboxed).check_tools(Path(scratch))
                return Rebuilt(units, reused, build.log, failure=str(failure))
            return Rebuilt(units, reused, build.log, library)
    except OSError as error:
        raise PlatformFault(f"The kernels cannot be built: {error}") from error


def _lay_out(objects: Objects, files: Mapping[str, str | None], folder: Path, *, precompiled: bool) -> None:
    shutil.copytree(objects.folder / "csrc", folder / "csrc")
    shutil.copy(objects.folder / PRELUDE, folder)
    if precompiled:
        (folder / PRECOMPILED).symlink_to(objects.folder / PRECOMPILED)
    for path, text in files.items():
        if text is None:
            (folder / path).unlink(missing_ok=True)
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes((without_onednn(text) if path == BINDINGS else text).encode())
            # __TIMESTAMP__ would put the file's time into the library.
            os.utime(folder / path, (0, 0))


class _Build:
    def __init__(self, objects: Objects, folder: Path, limits: Limits, *, sandboxed: bool) -> None:
        self._objects, self._tools, self._folder = objects, objects.toolchain, folder
        readable = (objects.folder, self._tools.torch, self._tools.python_headers)
        self._confined = Confined(folder, readable, limits, sandboxed=sandboxed)
        self._outputs: dict[str, str] = {}

    @property
    def log(self) -> str:
        return "".join(f"{step}\n{output}" for step, output in sorted(self._outputs.items()))

    def library(self, units: Sequence[str]) -> bytes:
        pool = ThreadPoolExecutor(compilers_at_once())
        try:
            fresh = dict(zip(units, pool.map(self._compile, units), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        objects = [fresh.get(unit) or self._objects.file(unit) for unit in self._objects.units]
        target = self._folder / "linked" / "kernels.so"
        command = [*self._tools.link(objects, target), "-Wl,-z,defs,--warn-unresolved-symbols"]
        output = self._step("link", command, target, "The kernels do not link")
        if undefined := _UNDEFINED.search(output):
            raise _Failed(f"The kernels do not link: {undefined[0]}")
        self._outputs["link"] = ""
        return target.read_bytes()

    def check_tools(self, scratch: Path) -> None:
        """A failure is the patch's only if the same tools can compile an empty unit, and link the baseline's."""
        (out := scratch / "check").mkdir()
        objects = [*map(self._objects.file, self._objects.units), out / "empty.o"]
        compiling = ["g++", "-std=c++20", "-x", "c++", "-c", os.devnull, "-o", str(objects[-1])]
        for command in (compiling, self._tools.link(objects, out / "kernels.so")):
            if not (finished := self._confined.run(command, out)).ok:
                raise PlatformFault(f"The compiler fails even without the patch: {_message(finished)}")

    def _compile(self, unit: str) -> Path:
        target = self._folder / "compiled" / unit / "unit.o"
        command = [*self._tools.compile(unit, target), "-fmax-errors=20"]
        self._step(f"compile {unit}", command, target, f"{unit} does not compile")
        return target

    def _step(self, name: str, command: Sequence[str], target: Path, failure: str) -> str:
        target.parent.mkdir(parents=True)
        finished = self._confined.run(command, target.parent)
        self._outputs[name] = finished.output
        if not finished.ok:
            raise _Failed(f"{failure}: {_message(finished)}")
        # A link would be followed outside the sandbox.
        if not os.path.lexists(target) or not stat.S_ISREG(target.lstat().st_mode):
            raise _Failed(f"{failure}: the result is not an ordinary file.")
        return finished.output


def _message(finished: Finished) -> str:
    if finished.limit_passed:
        return f"the build passed its limit of {finished.limit_passed}."
    # Only the start of each line is searched, as one line may be as long as the whole output.
    output = "\n".join(line[:1000] for line in finished.output.strip().splitlines())
    return first[0].strip() if (first := _ERROR.search(output)) else output[-1000:]
