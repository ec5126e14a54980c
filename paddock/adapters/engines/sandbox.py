"""The command that starts an engine or a compiler, inside bubblewrap or without it."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from paddock.adapters.engines.launcher import ENVIRONMENT
from paddock.adapters.gpus import Gpu, device_files
from paddock.adapters.processes import INTERPRETER

# Of /tmp and of /dev/shm. On GPUs they hold compiled graphs, and the workers' queues.
SCRATCH_BYTES, GPU_SCRATCH_BYTES = 2**30, 16 * 2**30
LARGEST_FILE = 2**30
GPU_PATH = "/usr/local/cuda/bin:/usr/local/nvidia/bin:/usr/bin:/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system")
_FOR_GPUS = ("/sys/bus/pci", "/sys/class/pci_bus", "/sys/devices", "/sys/module/nvidia", "/sys/module/nvidia_uvm")
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534", "--cap-drop", "ALL"),
    *("--hostname", "localhost", "--die-with-parent", "--new-session"),
)


@dataclass(frozen=True)
class Folders:
    """What an engine is given. It can write to `run` alone, which holds its socket."""

    tree: Path
    runtime: Path
    model: Path
    run: Path


class Mount(NamedTuple):
    outside: Path
    inside: Path
    writable: bool = False


INSIDE = Folders(tree=Path("/opt/vllm"), runtime=Path("/runtime"), model=Path("/model"), run=Path("/run/engine"))


@cache
def sandbox_problem() -> str | None:
    """Why no sandbox can be had on this machine, or None."""
    if not (bwrap := shutil.which("bwrap")):
        return "bubblewrap is not installed"
    trial = subprocess.run([bwrap, *_confinement(), "prlimit", "--core=0", "true"], capture_output=True, text=True)
    return f"bubblewrap does not work here: {trial.stderr.strip()}" if trial.returncode else None


def sandboxed(
    command: Sequence[str],
    outside: Folders,
    memory_bytes: int,
    max_threads: int,
    largest_file: int = LARGEST_FILE,
    gpus: Sequence[Gpu] = (),
    more: Sequence[Mount] = (),
) -> list[str]:
    """`command` sees the folders at `INSIDE`, its GPUs, and nothing else of this machine but its system programs."""
    python = str(INTERPRETER.parent.parent)
    mounts = [] if python == "/usr" else ["--ro-bind", python, python]
    for name in ("tree", "runtime", "model"):
        mounts += ["--ro-bind", str(getattr(outside, name)), str(getattr(INSIDE, name))]
    mounts += [part for file in device_files(gpus) for part in ("--dev-bind", str(file), str(file))]
    # The driver's libraries read these, and NCCL reads the layout of the bus.
    mounts += [part for path in (_FOR_GPUS if gpus else ()) for part in ("--ro-bind-try", path, path)]
    for each in more:
        mounts += ["--bind" if each.writable else "--ro-bind", str(each.outside), str(each.inside)]
    mounts += ["--bind", str(outside.run), str(INSIDE.run), "--remount-ro", "/dev", "--remount-ro", "/"]
    # These bound each process at once. The keeper bounds their sum, which no rlimit can.
    limits = [f"--nproc={2 * max_threads}", f"--fsize={largest_file}", "--core=0"]
    # CUDA maps far more than it uses.
    limits += [] if gpus else [f"--data={memory_bytes}"]
    confinement = _confinement(GPU_SCRATCH_BYTES if gpus else SCRATCH_BYTES)
    return [str(shutil.which("bwrap")), *confinement, *mounts, "--chdir", "/tmp", "prlimit", *limits, *command]


def sandboxed_in_place(command: Sequence[str], cwd: Path, readable: Sequence[Path], writable: Path) -> list[str]:
    """`command` sees these folders at their own paths, and nothing else of this machine but its system programs."""
    mounts = [part for folder in readable for part in ("--ro-bind", str(folder), str(folder))]
    mounts += ["--bind", str(writable), str(writable), "--remount-ro", "/dev", "--remount-ro", "/"]
    return [str(shutil.which("bwrap")), *_confinement(), *mounts, "--chdir", str(cwd), *command]


def variables(folders: Folders, scratch: Path, gpus: Sequence[Gpu] = ()) -> dict[str, str]:
    """An engine's environment, but for its server's own variables. Nothing is inherited, so no secret is."""
    # One core is left to the API server and the platform's clock.
    on_a_cpu = {"OMP_NUM_THREADS": str(min(16, max(1, len(os.sched_getaffinity(0)) - 1))), "PATH": "/usr/bin:/bin"}
    on_gpus = {
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
        "PATH": f"{folders.runtime}/bin:{GPU_PATH}",
        # Some container runtimes put the driver there, and tell the linker of it only by this.
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
    }
    own = {"HOME": str(scratch), "LANG": "C.UTF-8", "PYTHONPATH": str(folders.tree)}
    return ENVIRONMENT | own | (on_gpus if gpus else on_a_cpu)


@cache
def _confinement(scratch_bytes: int = SCRATCH_BYTES) -> tuple[str, ...]:
    known = subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout
    options = [*_ISOLATION, *(["--disable-userns"] if "--disable-userns" in known else [])]
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            options += ["--ro-bind", str(path), str(path)]
    options += ["--proc", "/proc", "--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):
        options += [*(["--size", str(scratch_bytes)] if "--size" in known else []), "--tmpfs", scratch]
    return tuple(options)
