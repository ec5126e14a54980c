"""Runs llmcompressor in a process of its own, on the engine's torch."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import psutil

from paddock.adapters.building.runtime import Runtime, uv_install
from paddock.adapters.cache import once
from paddock.adapters.engines import sandbox
from paddock.adapters.gpus import Gpu
from paddock.adapters.processes import run_tool
from paddock.adapters.weights.recipe import Recipe
from paddock.domain.frozen import sha256

log = logging.getLogger("paddock")

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_SCRIPT = Path(__file__).with_name("w4a16.script")
_MOST_THREADS = 1024


def method_digest() -> str:
    """A hash that changes whenever the same weights might be quantised differently."""
    return sha256(b"".join(file.read_bytes() for file in (_REQUIREMENTS, _SCRIPT)))[:16]


def run_quantizer(
    cache: Path, runtime: Runtime, model: Path, work: Path, recipe: Recipe, *, sandboxed: bool, gpus: Sequence[Gpu] = ()
) -> Path:
    """Quantises a model, and returns the output folder, which is within `work`."""
    outside = sandbox.Folders(tree=_packages(cache, runtime), runtime=runtime.folder, model=model, run=work)
    seen = sandbox.INSIDE if sandboxed else outside
    plan = {**asdict(recipe), "model": str(seen.model), "output": str(seen.run / "output")}
    (work / "plan.json").write_text(json.dumps(plan))
    shutil.copyfile(_SCRIPT, work / _SCRIPT.name)
    command = [str(seen.runtime / "bin" / "python"), str(seen.run / _SCRIPT.name), str(seen.run / "plan.json")]
    if sandboxed:
        size = sum(file.stat().st_size for file in model.iterdir())
        # A mapped shard counts as data, though it takes no memory.
        memory = psutil.virtual_memory().total + 2 * size
        # An engine writes only small files. Here one shard can be as large as the model.
        command = sandbox.sandboxed(command, outside, memory, _MOST_THREADS, sandbox.LARGEST_FILE + size, gpus)
    variables = sandbox.variables(seen, seen.run, gpus)
    run_tool("Quantising", ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command])
    return work / "output"


def _packages(cache: Path, runtime: Runtime) -> Path:
    """The folder of llmcompressor's packages. It goes first on the path, so the runtime is never changed."""
    folder = cache / "quantizers" / f"{runtime.folder.name}-{sha256(_REQUIREMENTS.read_bytes())[:8]}"

    def install() -> None:
        log.info("Installing llmcompressor")
        shutil.rmtree(folder, ignore_errors=True)
        wanted = ("--no-deps", "--target", folder, "-r", _REQUIREMENTS.name)
        uv_install("Installing llmcompressor", runtime.python, _REQUIREMENTS.parent, *wanted)

    return once(folder, install)
