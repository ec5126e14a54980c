"""Compiles vLLM's CPU kernels for AVX2.

vLLM's own CMake build fetches oneDNN from the network. This compiles the same list of sources without it, and
vLLM then uses torch's matrix product.
"""

import logging
import os
import platform
import re
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import psutil

from domain.errors import PlatformFault, Refused
from resources.baseline.runtime import Runtime
from resources.cache import is_done, once
from resources.processes import run_tool

log = logging.getLogger("paddock")

_FLAGS = ["-O2", "-std=c++20", "-fopenmp", "-mf16c", "-mavx2", "-fPIC", "-w"]
_DEFINES = ["-DVLLM_CPU_EXTENSION", "-DVLLM_NUMA_DISABLED", "-DPy_LIMITED_API=3"]
_MEMORY_PER_COMPILER = 2.5e9


def has_avx2() -> bool:
    return platform.machine() == "x86_64" and "avx2" in Path("/proc/cpuinfo").read_text().split()


def compile_kernels(source: Path, runtime: Runtime, folder: Path) -> Path:
    """Returns the shared library. Each finished object file is kept, so an interrupted build resumes."""
    return once(folder / "kernels.so", lambda: _build(source, runtime, folder))


def _build(source: Path, runtime: Runtime, folder: Path) -> None:
    if not has_avx2():
        raise PlatformFault("The cpu profile needs Linux on an x86-64 processor with AVX2.")
    units = _units(source)
    work = once(folder / "work", lambda: _prepare(source, runtime, folder / "work"))
    torch, python = runtime.packages / "torch", Path(sysconfig.get_path("include"))
    includes = ["csrc", torch / "include", torch / "include/torch/csrc/api/include", python]
    # With this machine's paths mapped away, the same compiler gives the same image in any cache.
    compiler = ["g++", *_FLAGS, *_DEFINES, f"-ffile-prefix-map={torch}=torch", *(f"-I{path}" for path in includes)]

    def compile_unit(unit: str) -> None:
        command = [*compiler, "-include", "torch.h", "-c", unit, "-o", _object(unit)]
        once(work / _object(unit), lambda: run_tool(f"Compiling {unit}", command, cwd=work))

    todo = [unit for unit in units if not is_done(work / _object(unit))]
    log.info("Compiling vLLM's CPU kernels: %d of %d files to go", len(todo), len(units))
    # Most of each file's time goes into torch's headers, so they are compiled once.
    headers = [*compiler, "-x", "c++-header", "torch.h"]
    once(work / "torch.h.gch", lambda: run_tool("Compiling torch's headers", headers, cwd=work))
    workers = min(len(os.sched_getaffinity(0)), max(1, int(psutil.virtual_memory().available / _MEMORY_PER_COMPILER)))
    pool = ThreadPoolExecutor(workers)
    try:
        running = {pool.submit(compile_unit, unit): unit for unit in todo}
        for done, future in enumerate(as_completed(running), start=len(units) - len(todo) + 1):
            future.result()
            log.info("Compiled %d of %d: %s", done, len(units), running[future])
    finally:
        pool.shutdown(cancel_futures=True)
    libraries = [f"-L{torch / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10"]
    link = ["g++", "-shared", "-s", "-fopenmp", *map(_object, units), *libraries, "-o", "../kernels.so"]
    run_tool("Linking the kernels", link, cwd=work)
    shutil.rmtree(work)


def _units(source: Path) -> list[str]:
    cmake = source / "cmake" / "cpu_extension.cmake"
    listed = re.search(r"set\(VLLM_EXT_SRC_AVX2\s([^)]*)\)", cmake.read_text()) if cmake.exists() else None
    if not listed:
        raise Refused("This vLLM release lists no AVX2 kernels. Use the release that Paddock pins.")
    units = [unit for unit in re.findall(r'"(csrc/[^"]+)"', listed[1]) if "dnnl" not in unit]
    # The slowest goes first, so that no core ends up idle.
    return sorted(units, key=lambda unit: "attn" not in unit)


def _prepare(source: Path, runtime: Runtime, work: Path) -> None:
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(source / "csrc", work / "csrc")
    run_tool("Generating the attention dispatch", [runtime.python, work / "csrc/cpu/generate_cpu_attn_dispatch.py"])
    bindings = work / "csrc/cpu/torch_bindings.cpp"
    text, found = re.subn(r"(// Quantization\n#if )(?:.*\\\n)*.*", r"\g<1>0", bindings.read_text(), count=1)
    if not found:
        raise Refused("This vLLM release cannot be built without oneDNN. Use the release that Paddock pins.")
    bindings.write_text(text)
    (work / "torch.h").write_text("#include <torch/all.h>\n")


def _object(unit: str) -> str:
    return unit.replace("/", "-") + ".o"
