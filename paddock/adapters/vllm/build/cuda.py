"""vLLM for a GPU: its official wheel, and any changed kernels as a small library that is loaded after its own.

vLLM's whole build takes many core-hours, and fetches CUTLASS. Here only the units that a change reaches are compiled.
Their library registers their operators again, and torch then calls those in place of the wheel's.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from paddock.adapters.building.build import Build, Rebuilt
from paddock.adapters.building.runtime import Runtime
from paddock.adapters.engines.sandbox import GPU_PATH
from paddock.adapters.gpus import find_gpus
from paddock.adapters.hardware import compilers_at_once
from paddock.adapters.vllm.build.confined import Confined, Failed, Limits, lay_out
from paddock.adapters.vllm.build.source import RELEASES, TREE, torch_of
from paddock.domain.errors import PlatformFault
from paddock.domain.patch.tree import Edits

NVCC_BYTES = 6e9
LIMITS = Limits(seconds=3600, memory_bytes=16 * 2**30)
_READ_BY_A_BUILD = ("cmake/", "CMakeLists.txt", "requirements/common.txt", "requirements/cuda.txt")
_FOR_A_CPU = ("cmake/cpu_extension.cmake", "csrc/cpu/")
# Each extension, and CMake's list of the units that it always has. Those need no flags of their own.
_EXTENSIONS = {"_C_stable_libtorch": "VLLM_STABLE_EXT_SRC", "_moe_C_stable_libtorch": "VLLM_MOE_EXT_SRC"}
_BINDINGS = "torch_bindings.cpp"
_FLAGS = ("-std=c++20", "-O3", "-DNDEBUG", "-DUSE_CUDA", "-DENABLE_FP8", "--expt-relaxed-constexpr", "-w")
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
# CUTLASS, a switch that CMake sets by what it finds, or operators that the unit itself declares.
_NEEDS_CMAKE = re.compile(r'include\s*["<]cut(e|lass)/|^\s*#\s*(el)?if.*ENABLE_(?!FP8)|LIBRARY(_FRAGMENT)?\(', re.M)
_BLOCK = re.compile(r"^(STABLE_TORCH_LIBRARY_IMPL\([^)]*\)) \{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_IMPL = re.compile(r'\w+\.impl\(\s*"[^"]+",\s*TORCH_BOX\(\s*&([\w:]+)\)\);')
# A package is imported in place of the extension of its name.
_LOADER = '''"""Loads the release's kernels, and then the changed ones over them."""
from pathlib import Path

import torch

_here = Path(__file__).parent
torch.ops.load_library(str(_here.with_suffix(".abi3.so")))
torch.ops.load_library(str(_here / "changed.so"))
'''


class CudaRuntime(Runtime):
    def _install_requirements(self, source: Path) -> None:
        """A checkout with a build of its own gets vLLM's whole build, for this machine's GPUs alone."""
        if not self._variant:
            return super()._install_requirements(source)
        env = {"VLLM_VERSION_OVERRIDE": self._baseline.release, "MAX_JOBS": str(compilers_at_once(NVCC_BYTES))}
        env |= {"TORCH_CUDA_ARCH_LIST": " ".join(_capabilities()), "CMAKE_BUILD_TYPE": "Release"}
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            self._install(str(shutil.copytree(source, Path(folder, "vllm"))), env=env)
        self._install_flashinfers_kernels()


class CudaBuild(Build):
    releases, tree, runtime_kind = RELEASES, TREE, CudaRuntime

    def torch(self) -> str:
        return torch_of(self.source(), "cuda")

    def needs_own_build(self, edits: Edits) -> str | None:
        own = [path for path in edits if path.startswith(_READ_BY_A_BUILD) and not path.startswith(_FOR_A_CPU)]
        kernels = TREE.kernel_edits(edits)
        return min(own, default=None) or (Sources(self.source(), kernels).out_of_reach() if kernels else None)

    def rebuild(self, kernels: Edits, *, sandboxed: bool, even_if_same: bool = False) -> Rebuilt:
        packages = self.installed_runtime().packages
        # torch's own CUDA libraries have the headers that a bare toolkit lacks.
        headers = sorted(folder for folder in packages.glob("nvidia/cu*/include") if re.search(r"cu\d+/", str(folder)))
        overlay = Overlay(Sources(self.source(), kernels), packages / "torch", headers, _capabilities())
        return overlay.build(sandboxed=sandboxed)

    def _runtime_variant(self) -> str:
        edited = [path for path in self._edits if path.startswith(("csrc/", *_READ_BY_A_BUILD))]
        return self._variant(*(path for path in edited if not path.startswith(_FOR_A_CPU)))


def _capabilities() -> list[str]:
    return sorted({gpu.capability for gpu in find_gpus()})


class Sources:
    """The release's csrc/, with these edits."""

    def __init__(self, release: Path, edits: Edits) -> None:
        self.release, self.edits, self.text = release, edits, cache(self._text)
        self.cmake = (release / "CMakeLists.txt").read_text("utf-8")
        lists = {name: re.search(rf"set\({units}\s([^)]*)\)", self.cmake) for name, units in _EXTENSIONS.items()}
        self.listed = {name: re.findall(r'"(csrc/[^"]+)"', found[1]) for name, found in lists.items() if found}

    @cached_property
    def units(self) -> list[str]:
        """All that any build for CUDA may compile."""
        files = (file.relative_to(self.release).as_posix() for file in self.release.glob("csrc/**/*.c*"))
        sources = (path for path in files if path.endswith((".cu", ".cpp")))
        return sorted(path for path in sources if not path.startswith(("csrc/cpu/", "csrc/rocm/")))

    def reads(self, unit: str) -> set[str]:
        """The unit, and the files under csrc/ that it includes, on any branch."""
        found, left = set[str](), [unit]
        while left:
            found.add(path := left.pop())
            names = _INCLUDE.findall(self.text(path))
            places = (os.path.normpath(folder / name) for name in names for folder in (Path(path).parent, Path("csrc")))
            left += [each for each in places if each.startswith("csrc/") and each not in found and self._exists(each)]
        return found

    def reached(self) -> list[str]:
        return [unit for unit in self.units if not self.reads(unit).isdisjoint(self.edits)]

    def out_of_reach(self, units: Sequence[str] | None = None) -> str | None:
        """One of the reached units that only vLLM's own build can compile, if there is one."""
        plain = {unit for listed in self.listed.values() for unit in listed}
        for unit in self.reached() if units is None else units:
            if unit not in plain or any(_NEEDS_CMAKE.search(self.text(path)) for path in self.reads(unit)):
                return unit
        return None

    def _exists(self, path: str) -> bool:
        return path in self.edits or (self.release / path).is_file()

    def _text(self, path: str) -> str:
        return self.edits[path] or "" if path in self.edits else (self.release / path).read_text("utf-8", "replace")


@dataclass(frozen=True)
class Overlay:
    """`torch` is that package's folder, and `capabilities` are those of the GPUs, such as "9.0"."""

    sources: Sources
    torch: Path
    headers: Sequence[Path]
    capabilities: Sequence[str]

    def build(self, *, sandboxed: bool) -> Rebuilt:
        if not (reached := self.sources.reached()):
            return Rebuilt((), len(self.sources.units))
        if not (nvcc := shutil.which("nvcc", path=GPU_PATH)):
            raise PlatformFault(f"Changed kernels need nvcc, which is not in {GPU_PATH}. Install the CUDA toolkit.")
        with tempfile.TemporaryDirectory(prefix="paddock-kernels-") as scratch:
            lay_out(self.sources.release, self.sources.edits, Path(scratch))
            build = _Build(self, nvcc, Path(scratch), sandboxed=sandboxed)
            try:
                files, failure = dict(build.files(reached)), None
            except Failed as failed:
                files, failure = {}, str(failed)
        return Rebuilt(tuple(build.symbols), len(self.sources.units) - len(build.symbols), build.log, files, failure)


class _Build(Confined):
    def __init__(self, overlay: Overlay, nvcc: str, folder: Path, *, sandboxed: bool) -> None:
        super().__init__(folder, (overlay.torch, *overlay.headers), LIMITS, sandboxed=sandboxed)
        self._overlay, self._sources, self._nvcc = overlay, overlay.sources, nvcc
        self.symbols: dict[str, tuple[set[str], set[str]]] = {}
        """The functions that each compiled unit defines, and those that it needs."""

    def files(self, reached: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        # A unit of the wheel would go on calling the old function, so the callers of a changed one change too.
        changed = self._with(reached, 0, r"\b({})\s*[(<]")
        self._with(changed, 1, r"\b({})\s*\([^;{{}}]*\)\s*\{{")
        defined = {name for unit in changed for name in self.symbols[unit][0]}
        for extension, listed in self._sources.listed.items():
            if set(listed) & set(changed):
                bindings = self._bindings(next(unit for unit in listed if unit.endswith(_BINDINGS)), defined)
                objects = [self._compile(bindings), *map(self._object, self.symbols)]
                yield f"vllm/{extension}/changed.so", self._link(extension, objects)
                yield f"vllm/{extension}/__init__.py", _LOADER.encode()

    def _with(self, units: Sequence[str], kind: int, pattern: str) -> list[str]:
        """These units, compiled, and with them all whose text matches for one of their functions of this `kind`."""
        found, new = list[str](), list(units)
        while new:
            if unit := self._sources.out_of_reach(new):
                raise Failed(f"The change reaches {unit}, which only vLLM's whole build can compile.")
            with ThreadPoolExecutor(compilers_at_once(NVCC_BYTES)) as pool:
                todo = [unit for unit in new if unit not in self.symbols]
                self.symbols |= zip(todo, pool.map(self._functions, todo), strict=True)
            found += new
            names = "|".join(sorted({name for unit in new for name in self.symbols[unit][kind]})) or r"\Z_"
            others = (unit for unit in self._sources.units if unit not in found and not unit.endswith(_BINDINGS))
            new = [unit for unit in others if re.search(pattern.format(names), _code(self._sources.text(unit)))]
        return found

    def _functions(self, unit: str) -> tuple[set[str], set[str]]:
        listing = self.run(["nm", "--demangle", str(file := self._compile(unit))], file.parent).output
        found = re.findall(r" ([TU]) (?:vllm::)?(\w+)\(", listing)
        return {name for kind, name in found if kind == "T"}, {name for kind, name in found if kind == "U"}

    def _bindings(self, path: str, defined: Collection[str]) -> str:
        """Writes the release's registrations of these functions, and returns the file's path."""
        # That header makes a Python module, which this library is not.
        lines = re.findall(r'^#include (?!"core/registration).*', text := self._sources.text(path), re.MULTILINE)
        for head, body in _BLOCK.findall(text):
            own = [each[0] for each in _IMPL.finditer(body) if each[1].rpartition(":")[2] in defined]
            lines += [f"{head} {{", *own, "}"] * bool(own)
        (self._folder / path).write_text("\n".join([*lines, ""]))
        return path

    def _object(self, unit: str) -> Path:
        return self._folder / "compiled" / unit / "unit.o"

    def _compile(self, unit: str) -> Path:
        overlay, target = self._overlay, self._object(unit)
        chips = (each.replace(".", "") for each in overlay.capabilities)
        abi = re.search(r"TORCH_TARGET_VERSION=\w+", self._sources.cmake)
        command = [self._nvcc, *_FLAGS, *(f"-gencode=arch=compute_{chip},code=sm_{chip}" for chip in chips)]
        command += [f"-D{abi[0]}"] if abi else []
        command += ["-Xcompiler=-fPIC,-fvisibility=hidden", "-Icsrc", f"-I{overlay.torch / 'include'}"]
        # The toolkit's own headers must win over those that come with torch.
        command += [f"-isystem={folder}" for folder in overlay.headers]
        command += ["-c", unit, "-o", str(target)]
        return self.step(f"compile {unit}", command, target, f"{unit} does not compile")

    def _link(self, extension: str, objects: Sequence[Path]) -> bytes:
        target, libraries = self._folder / extension / "changed.so", self._overlay.torch / "lib"
        torch = [f"-l{name}" for name in ("torch_cpu", "torch_cuda") if (libraries / f"lib{name}.so").exists()]
        command = [self._nvcc, "-shared", *map(str, objects), f"-L{libraries}", *torch, "-o", str(target)]
        return self.step(f"link {extension}", command, target, "The kernels do not link").read_bytes()


def _code(text: str) -> str:
    return re.sub(r"//.*|/\*(?s:.*?)\*/", "", text)
