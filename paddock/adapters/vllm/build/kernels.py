"""Compiles vLLM's CPU kernels for AVX2, and again for a patch.

vLLM's own CMake build fetches oneDNN from the network. This compiles the same list of sources without it, and
vLLM then uses torch's matrix product. For a patch, the units that it reaches are compiled, and linked with the
baseline's others.
"""

import logging
import os
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from paddock.adapters.building.build import Rebuilt
from paddock.adapters.building.runtime import Runtime
from paddock.adapters.cache import is_done, once
from paddock.adapters.hardware import compilers_at_once, has_avx2
from paddock.adapters.processes import require, run_tool
from paddock.adapters.vllm.build.confined import Confined, Failed, Limits, lay_out
from paddock.adapters.vllm.build.source import GENERATOR
from paddock.domain.errors import PlatformFault, Refused

log = logging.getLogger("paddock")

BINDINGS, LIBRARY = "csrc/cpu/torch_bindings.cpp", "vllm/_C_AVX2.abi3.so"
PRELUDE, PRECOMPILED = "torch.h", "torch.h.gch"
_FLAGS = ["-O2", "-std=c++20", "-fopenmp", "-mf16c", "-mavx2", "-fPIC", "-w"]
_DEFINES = ["-DVLLM_CPU_EXTENSION", "-DVLLM_NUMA_DISABLED", "-DPy_LIMITED_API=3"]
LIMITS = Limits()
# The interpreter supplies Python's own symbols when it loads the library.
_UNDEFINED = re.compile(r"undefined reference to `(?!_?Py[A-Z_]).*")


@dataclass(frozen=True)
class Toolchain:
    """The commands of a build. They run in a folder that holds csrc/ and the prelude."""

    torch: Path
    python_headers: Path = Path(sysconfig.get_path("include"))

    def compile(self, unit: str, target: str | Path) -> list[str]:
        return [*self._compiler, "-include", PRELUDE, "-c", unit, "-o", str(target)]

    def precompile(self) -> list[str]:
        return [*self._compiler, "-x", "c++-header", PRELUDE, "-o", PRECOMPILED]

    def link(self, objects: list[Path], target: Path) -> list[str]:
        libraries = [f"-L{self.torch / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10"]
        return ["g++", "-shared", "-s", "-fopenmp", *map(str, objects), *libraries, "-o", str(target)]

    @property
    def _compiler(self) -> list[str]:
        includes = ["csrc", self.torch / "include", self.torch / "include/torch/csrc/api/include", self.python_headers]
        # With this machine's paths mapped away, the same compiler gives the same image in any cache.
        return ["g++", *_FLAGS, *_DEFINES, f"-ffile-prefix-map={self.torch}=torch", *(f"-I{path}" for path in includes)]


@dataclass(frozen=True)
class Objects:
    """A baseline's compiled units, in a folder with the sources that they were compiled from."""

    folder: Path
    units: tuple[str, ...]
    toolchain: Toolchain

    def file(self, unit: str) -> Path:
        return self.folder / f"{unit.replace('/', '-')}.o"

    def listing(self, unit: str) -> Path:
        return self.file(unit).with_suffix(".d")

    def run(self, unit: str, command: list[str]) -> None:
        """Runs the compiler on trusted sources, and notes which files it reads."""
        run_tool(f"Compiling {unit}", [*command, "-MD", "-MT", "unit", "-MF", self.listing(unit)], cwd=self.folder)

    def link(self, target: Path) -> None:
        run_tool("Linking the kernels", self.toolchain.link([self.file(unit) for unit in self.units], target))

    def reads(self, unit: str) -> set[str]:
        """The files that went into a unit, but for those that went into the prelude."""
        names = re.findall(r"(?:\\ |[^\s\\])+", self.listing(unit).read_text("utf-8").partition(": ")[2])
        return {os.path.normpath(name) for name in names}


def check_kernels(source: Path) -> None:
    if not has_avx2():
        raise PlatformFault("The cpu profile needs Linux on an x86-64 processor with AVX2.")
    require("g++")
    if missing := [path for path in (*_units(source), BINDINGS, GENERATOR) if not (source / path).is_file()]:
        raise Refused(f"This vLLM has no {missing[0]}, which its kernels need. Use the release that Paddock pins.")
    if without_onednn(bindings := (source / BINDINGS).read_text("utf-8")) == bindings:
        raise Refused("This vLLM release cannot be built without oneDNN. Use the release that Paddock pins.")


def compile_objects(source: Path, runtime: Runtime, folder: Path) -> Objects:
    """Each finished object file is kept, so an interrupted build resumes."""
    objects = Objects(folder, _units(source), Toolchain(runtime.packages / "torch"))
    once(folder, lambda: _compile(source, runtime, objects))
    return objects


def without_onednn(bindings: str) -> str:
    return re.sub(r"(// Quantization\n#if )(?:.*\\\n)*.*", r"\g<1>0", bindings, count=1)


def _compile(source: Path, runtime: Runtime, objects: Objects) -> None:
    check_kernels(source)
    folder, units = objects.folder, objects.units
    once(folder / "csrc", lambda: _prepare(source, runtime, folder), checked=False)

    def compile_unit(unit: str) -> None:
        file = objects.file(unit)
        once(file, lambda: objects.run(unit, objects.toolchain.compile(unit, file)), checked=False)

    todo = [unit for unit in units if not is_done(objects.file(unit))]
    log.info("Compiling vLLM's CPU kernels: %d of %d files to go", len(todo), len(units))
    # Most of each file's time goes into torch's headers, so they are compiled once.
    once(folder / PRECOMPILED, lambda: objects.run(PRELUDE, objects.toolchain.precompile()), checked=False)
    pool = ThreadPoolExecutor(compilers_at_once())
    try:
        running = {pool.submit(compile_unit, unit): unit for unit in todo}
        for done, future in enumerate(as_completed(running), start=len(units) - len(todo) + 1):
            future.result()
            log.info("Compiled %d of %d: %s", done, len(units), running[future])
    finally:
        pool.shutdown(cancel_futures=True)


def _units(source: Path) -> tuple[str, ...]:
    cmake = source / "cmake" / "cpu_extension.cmake"
    listed = re.search(r"set\(VLLM_EXT_SRC_AVX2\s([^)]*)\)", cmake.read_text("utf-8")) if cmake.exists() else None
    if not listed:
        raise Refused("This vLLM release lists no AVX2 kernels. Use the release that Paddock pins.")
    units = [unit for unit in re.findall(r'"(csrc/[^"]+)"', listed[1]) if "dnnl" not in unit]
    # The slowest goes first, so that no core ends up idle.
    return tuple(sorted(units, key=lambda unit: "attn" not in unit))


def _prepare(source: Path, runtime: Runtime, folder: Path) -> None:
    shutil.rmtree(folder / "csrc", ignore_errors=True)
    shutil.copytree(source / "csrc", folder / "csrc")
    run_tool("Generating the attention dispatch", [runtime.python, folder / GENERATOR])
    (folder / BINDINGS).write_text(without_onednn((folder / BINDINGS).read_text("utf-8")), "utf-8")
    (folder / PRELUDE).write_text("#include <torch/all.h>\n")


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
    edits = {path: text and (without_onednn(text) if path == BINDINGS else text) for path, text in files.items()}
    try:
        with tempfile.TemporaryDirectory(prefix="paddock-kernels-") as scratch:
            lay_out(objects.folder, edits, Path(scratch))
            shutil.copy(objects.folder / PRELUDE, scratch)
            if precompiled:
                Path(scratch, PRECOMPILED).symlink_to(objects.folder / PRECOMPILED)
            build = _Build(objects, Path(scratch), limits, sandboxed=sandboxed)
            try:
                library = build.library(units)
            except Failed as failure:
                _Build(objects, objects.folder, LIMITS, sandboxed=sandboxed).check_tools(Path(scratch))
                return Rebuilt(units, reused, build.log, failure=str(failure))
            return Rebuilt(units, reused, build.log, {LIBRARY: library})
    except OSError as error:
        raise PlatformFault(f"The kernels cannot be built: {error}") from error


class _Build(Confined):
    def __init__(self, objects: Objects, folder: Path, limits: Limits, *, sandboxed: bool) -> None:
        self._objects, self._tools = objects, objects.toolchain
        readable = (objects.folder, self._tools.torch, self._tools.python_headers)
        super().__init__(folder, readable, limits, sandboxed=sandboxed)

    def library(self, units: Sequence[str]) -> bytes:
        with ThreadPoolExecutor(compilers_at_once()) as pool:
            fresh = dict(zip(units, pool.map(self._compile, units), strict=True))
        objects = [fresh.get(unit) or self._objects.file(unit) for unit in self._objects.units]
        target = self._folder / "linked" / "kernels.so"
        command = [*self._tools.link(objects, target), "-Wl,-z,defs,--warn-unresolved-symbols"]
        self.step("link", command, target, "The kernels do not link")
        if undefined := _UNDEFINED.search(self.outputs["link"]):
            raise Failed(f"The kernels do not link: {undefined[0]}")
        self.outputs["link"] = ""
        return target.read_bytes()

    def check_tools(self, scratch: Path) -> None:
        """A failure is the patch's only if the same tools can compile an empty unit, and link the baseline's."""
        (out := scratch / "check").mkdir()
        objects = [*map(self._objects.file, self._objects.units), out / "empty.o"]
        compiling = ["g++", "-std=c++20", "-x", "c++", "-c", os.devnull, "-o", str(objects[-1])]
        for command in (compiling, self._tools.link(objects, out / "kernels.so")):
            if not (finished := self.run(command, out)).ok:
                raise PlatformFault(f"The compiler fails even without the patch: {finished.message}")

    def _compile(self, unit: str) -> Path:
        target = self._folder / "compiled" / unit / "unit.o"
        command = [*self._tools.compile(unit, target), "-fmax-errors=20"]
        return self.step(f"compile {unit}", command, target, f"{unit} does not compile")
