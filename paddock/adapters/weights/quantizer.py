"""W4A16 checkpoints: 4-bit weights, rounded without calibration data, and made once for each model."""

import json
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import psutil
from filelock import FileLock

from paddock.adapters.building.runtime import Runtime, uv_install
from paddock.adapters.cache import once
from paddock.adapters.engines import sandbox
from paddock.adapters.files import file_sha256, place, write_whole
from paddock.adapters.gpus import Gpu
from paddock.adapters.model_folders import CONFIG
from paddock.adapters.processes import run_tool
from paddock.adapters.weights.config import Config, read_scheme
from paddock.adapters.weights.footprint import read_footprint
from paddock.adapters.weights.origin import FolderOrigin
from paddock.adapters.weights.recipe import Recipe, choose_recipe
from paddock.adapters.weights.shards import read_shards
from paddock.adapters.weights.store import WeightStore
from paddock.domain.arena.checkpoint import Checkpoint, digest_of
from paddock.domain.arena.tensors import count_parameters
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256

log = logging.getLogger("paddock")

_SCHEME = "w4a16"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_SCRIPT = Path(__file__).with_name("w4a16.script")
_MOST_THREADS = 1024


def quantize(
    store: WeightStore, runtime: Runtime, checkpoint: Checkpoint, *, sandboxed: bool, gpus: Sequence[Gpu] = ()
) -> Checkpoint:
    """The checkpoint in W4A16, or unchanged if it is quantised already. `runtime` must be installed."""
    if checkpoint.quantization:
        return checkpoint
    model = store.folder(checkpoint)
    shards = read_shards(FolderOrigin(model))
    recipe = choose_recipe(checkpoint.repo, checkpoint.architecture, shards.tensors)

    def make(work: Path) -> list[Path]:
        log.info("Quantising %s to W4A16, in groups of %d", checkpoint.repo, recipe.group_size)
        output = run_quantizer(store.cache, runtime, model, work, recipe, sandboxed=sandboxed, gpus=gpus)
        return _checked(output, checkpoint)

    # It changes whenever the same weights might be quantised differently.
    method = sha256(_REQUIREMENTS.read_bytes() + _SCRIPT.read_bytes())[:16]
    folder = store.cache / "quantized" / sha256(f"{checkpoint.digest} {method} {recipe}".encode())
    made = _remembered(folder, make)
    paths = {file: model / file for file in checkpoint.files if file not in shards.files}
    files = {file: checkpoint.files[file] for file in paths} | made
    paths |= {file: folder / key for file, key in made.items()}
    size = sum(path.stat().st_size for path in paths.values())
    changes = {"files": files, "digest": digest_of(files), "size_bytes": size, "quantization": _SCHEME}
    packed, caches = recipe.applied_to(shards.tensors), checkpoint.in_memory.kv_layers > 0
    footprint = read_footprint(Config(FolderOrigin(model)), packed, checkpoint.kind, caches=caches)
    store.keep(quantized := checkpoint.but(**changes, footprint=footprint), paths.__getitem__)
    return quantized


def _remembered(folder: Path, make: Callable[[Path], list[Path]]) -> dict[str, str]:
    """The keys of the files that `make` wrote. It is called only if the cache has no intact copy of them."""
    folder.mkdir(parents=True, exist_ok=True)
    listing, work = folder / "files.json", folder / "work"
    with FileLock(folder / "lock"):
        files: dict[str, str] = json.loads(listing.read_bytes()) if listing.exists() else {}
        if not files or not all((folder / k).is_file() and file_sha256(folder / k) == k for k in files.values()):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                files = {}
                for path in make(work):
                    files[path.name] = file_sha256(path)
                    place(path, folder / files[path.name])
            finally:
                shutil.rmtree(work, ignore_errors=True)
            write_whole(listing, json.dumps(files).encode())
    return files


def _checked(output: Path, original: Checkpoint) -> list[Path]:
    """The quantiser's output files, checked like a submission, since the process read a stranger's files."""
    try:
        origin = FolderOrigin(output)
        if any(path.is_symlink() for path in (output, *output.iterdir())):
            raise Refused("It holds a symbolic link.")
        config, shards = Config(origin), read_shards(origin)
        scheme = read_scheme(origin, config)
    except Refused as error:
        raise PlatformFault(f"The quantiser's output for {original.repo} is unusable. {error}") from None
    count = count_parameters(shards.tensors, tied=config.tied, packings=scheme.packings)
    if (scheme.name, count) != (_SCHEME, original.num_parameters):
        raise PlatformFault(
            f"The quantiser made {count:,} {scheme.name or 'unquantised'} parameters "
            f"of the {original.num_parameters:,} of {original.repo}."
        )
    return [output / file for file in (CONFIG, *shards.files)]


def run_quantizer(
    cache: Path, runtime: Runtime, model: Path, work: Path, recipe: Recipe, *, sandboxed: bool, gpus: Sequence[Gpu] = ()
) -> Path:
    """Runs llmcompressor in a process of its own, on the engine's torch. Returns its output folder, within `work`."""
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
