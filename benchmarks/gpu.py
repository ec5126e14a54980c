"""What a GPU with only torch can show: discovery, the sandbox, freezing, slices, and the end of a CUDA program.

    python -m benchmarks.gpu FOLDER

It needs an NVIDIA GPU, bubblewrap, and a torch for CUDA in this Python. A loop of matrix products stands for an engine.
"""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from paddock.adapters.engines import sandbox, tree
from paddock.adapters.engines.switch import ProcessSwitch
from paddock.adapters.gpus import VISIBLE, Gpu, find_gpus, has_gpus, require_device_files

# Like an engine, it keeps one step queued behind the one that runs. It writes a byte for each step that has ended.
PROGRAM = """import os, socket, sys, torch
products, gib = map(int, sys.argv[1:])
held, a = torch.ones(gib << 30, dtype=torch.uint8, device="cuda"), torch.randn(4096, 4096, device="cuda").bfloat16()
torch.distributed.init_process_group("nccl", "tcp://127.0.0.1:29511", rank=0, world_size=1)
torch.distributed.all_reduce(a)
torch.compile(lambda x: x.sin() + 1)(a)
print(torch.cuda.device_count(), [name for _, name in socket.if_nameindex()], os.getuid(), file=sys.stderr)
steps, last = os.open("/run/engine/steps", os.O_WRONLY | os.O_CREAT), torch.cuda.Event()
while True:
    for _ in range(products):
        a @ a
    (event := torch.cuda.Event()).record()
    last.synchronize()
    last = event
    os.write(steps, b".")
"""


class Program:
    def __init__(self, folder: Path, gpu: Gpu, products: int, gib: int) -> None:
        (run := folder / f"run-{random.getrandbits(32)}").mkdir(parents=True)
        outside = sandbox.Folders(run, Path(sys.prefix), run, run)
        command = [str(sandbox.INSIDE.runtime / "bin/python"), "-c", PROGRAM, str(products), str(gib)]
        self.process = psutil.Popen(
            sandbox.sandboxed(command, outside, 2**36, 4096, gpus=[gpu]),
            env=sandbox.variables(sandbox.INSIDE, Path("/tmp"), [gpu]),
        )
        self._file = run / "steps"

    @property
    def steps(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0

    def await_steps(self) -> None:
        while self.steps < 3:
            assert self.process.poll() is None, "the program ended"
            time.sleep(0.05)
        tree.freeze(self.process)


@contextmanager
def programs(folder: Path, gpu: Gpu, *products: int, gib: int = 1) -> Iterator[list[Program]]:
    started = [Program(folder, gpu, each, gib) for each in products]
    try:
        for each in started:
            each.await_steps()
        yield started
    finally:
        for each in started:
            tree.kill(each.process)
            each.process.wait()


def loss(pair: list[Program], slice_s: float, seconds: float = 4) -> float:
    """How much longer the second's step takes than the first's, each by its own clock."""
    switches, clocks, before = [ProcessSwitch(each.process) for each in pair], [0.0, 0.0], [p.steps for p in pair]
    while min(clocks) < seconds:
        at = clocks.index(min(clocks))
        began = time.perf_counter()
        switches[at].thaw()
        time.sleep(slice_s * random.uniform(0.7, 1.3))
        switches[at].freeze()
        clocks[at] += time.perf_counter() - began
    first, second = (clock / (each.steps - steps) for clock, each, steps in zip(clocks, pair, before, strict=True))
    return second / first - 1


def discovery() -> Gpu:
    [gpu, *_] = gpus = find_gpus()
    require_device_files(gpus)
    print(gpus)
    count = [sys.executable, "-c", "import torch; print(torch._C._cuda_getDeviceCount())"]
    for value in ("0", "", "-1", "7", "0,7", "7,0", gpu.uuid[:12], "none"):
        os.environ[VISIBLE] = value
        theirs = subprocess.run(count, capture_output=True, text=True).stdout.strip()
        print(f"{VISIBLE}={value!r}: we find {len(find_gpus()) if has_gpus() else 0}, CUDA {theirs}")
    del os.environ[VISIBLE]
    return gpu


def ending(folder: Path, gpu: Gpu) -> None:
    with programs(folder, gpu, 60, gib=int(gpu.memory_gib * 0.9)) as [program]:
        print(
            f"frozen: {find_gpus([gpu.uuid])[0].used_gib:.1f} GiB used, {tree.memory(program.process) / 2**30:.1f} RSS"
        )
        began = time.perf_counter()
        tree.kill(program.process)
        killed, in_use = time.perf_counter() - began, find_gpus([gpu.uuid])[0].is_in_use
        while find_gpus([gpu.uuid])[0].is_in_use:
            time.sleep(0.01)
        print(f"killed in {killed:.2f} s; in use then: {in_use}; free after {time.perf_counter() - began:.2f} s")


def main() -> None:
    folder, gpu = Path(sys.argv[1]), discovery()
    print("sandbox:", sandbox.sandbox_problem() or "works")
    ending(folder, gpu)
    for products in ((60, 60), (60, 63), (60, 120), (600, 630), (600, 1200)):
        with programs(folder, gpu, *products) as pair:
            for slice_s in (0.1, 2):
                losses = [loss(pair, slice_s) for _ in range(2)]
                planted = products[1] / products[0] - 1
                print(f"{products}, planted {planted:+.0%}, slices of {slice_s} s: {statistics.mean(losses):+.1%}")


if __name__ == "__main__":
    main()
