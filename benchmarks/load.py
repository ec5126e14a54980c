"""`paddock bench` beside `vllm bench serve` and aiperf on a paced server, and beside the first on real vLLM.

    uv venv /tmp/aiperf && uv pip install --python /tmp/aiperf aiperf==0.13.0
    python -m benchmarks.load FOLDER --aiperf /tmp/aiperf/bin/aiperf

FOLDER keeps the logs. The peers run offline, with telemetry off. It needs two cores: the paced server has one, and
each load generator in turn has the other.
"""

import argparse
import os
import select
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks import load_clients as clients
from benchmarks.load_clients import Client, Job, Timings, next_line, running
from benchmarks.plain_vllm import START_TIMEOUT_S, prepare_vllm, real_vllm

OURS, THEIRS = "paddock bench", "vllm bench serve"
WAVES, TOKENS, REAL_REQUESTS, REAL_TOKENS = 3, 64, 3, 12
COLUMNS = ("first token, ms", "after the first wave", "between tokens, ms", "CPU a token, µs", "true p50 gap, ms")


@contextmanager
def on_cores(*cores: int) -> Iterator[None]:
    """What is started meanwhile stays there."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def errors_of(measured: Timings, sent_s: Mapping[str, list[float]], streams: int) -> list[float]:
    """The 99th percentile of each reported time's distance from the true one. `sent_s` is in order of arrival."""
    assert measured.keys() == sent_s.keys(), "some requests failed"
    true_ms = np.diff(1000 * np.array(list(sent_s.values())), prepend=0)
    errors = np.abs(np.array([measured[name] for name in sent_s]) - true_ms)
    return [float(np.percentile(part, 99)) for part in (errors[:, 0], errors[streams:, 0], errors[:, 1:])]


def on_the_paced_server(folder: Path, peers: Mapping[str, Client], sizes: Sequence[int], repeats: int) -> None:
    server_core, client_core = sorted(os.sched_getaffinity(0))[-2:]
    command = [sys.executable, "-m", "benchmarks.paced_server"]
    with on_cores(server_core), running(command, folder / "paced.log", os.environ) as server:
        url = next_line(server)

        def measure(client: Client, streams: int) -> list[float]:
            with on_cores(client_core):
                started = client(job := Job(url, streams, WAVES * streams, TOKENS))
            os.sched_setaffinity(started.pid, [client_core])
            deadline = time.monotonic() + START_TIMEOUT_S
            while not select.select([server.stdout], [], [], 1)[0]:
                if time.monotonic() > deadline or psutil.Process(started.pid).status() == psutil.STATUS_ZOMBIE:
                    raise RuntimeError(f"No request came. See the logs in {folder}.")
            next_line(server)
            before = clients.cpu_seconds(started.pid)
            measured, after = started.finish()
            sent_s = httpx.get(f"{url}/log", trust_env=False, timeout=60).json()
            pace_ms = 1000 * float(np.median(np.diff(list(sent_s.values()))))
            return [*errors_of(measured, sent_s, streams), 1e6 * (after - before) / (job.requests * TOKENS), pace_ms]

        for streams in sizes:
            print(f"\n{streams} streams. p99 errors: {' | '.join(COLUMNS)}")
            runs: dict[str, list[list[float]]] = {name: [] for name in peers}
            for repeat in range(repeats):
                # aiperf takes several times as long as the other two together.
                for name in (OURS, THEIRS) if repeat else peers:
                    runs[name].append(measure(peers[name], streams))
                    _show(f"  {name}, run {repeat + 1}", runs[name][-1])
            medians = {name: np.median(each, axis=0) for name, each in runs.items()}
            for name, figures in medians.items():
                _show(f"{name}, median", figures.tolist())
            for name in list(peers)[1:]:
                _show(f"Ours over {name}", (medians[OURS] / medians[name]).tolist()[:-1])


def agreement(url: str, peers: Mapping[str, Client], turns: int) -> None:
    """Short turns in balanced order, since a shared machine's speed drifts by far more than 3% in a minute."""
    job, seen = Job(url, 1, REAL_REQUESTS, REAL_TOKENS), {OURS: list[list[float]](), THEIRS: []}
    for name in seen:
        peers[name](Job(url, 1, 1, REAL_TOKENS)).finish()
    for turn in range(turns):
        for name in (OURS, THEIRS) if turn % 2 else (THEIRS, OURS):
            seen[name] += peers[name](job).finish()[0].values()
    ours, theirs = (np.array(each).reshape(turns, REAL_REQUESTS, REAL_TOKENS) for each in seen.values())
    draws = np.random.default_rng(0).integers(turns, size=(2000, turns))
    print(f"\nReal vLLM, {turns * REAL_REQUESTS} requests each. Medians in ms: {OURS} | {THEIRS}")
    for name, mine, other in (
        ("first token", ours[..., 0], theirs[..., 0]),
        ("between tokens", ours[..., 1:], theirs[..., 1:]),
        ("end to end", ours.sum(axis=2), theirs.sum(axis=2)),
    ):
        low, high = np.percentile([np.median(mine[at]) / np.median(other[at]) - 1 for at in draws], [2.5, 97.5])
        a, b = np.median(mine), np.median(other)
        print(f"{name}: {a:.2f} | {b:.2f} | {a / b - 1:+.1%} (95% interval {low:+.1%} to {high:+.1%})", flush=True)


def _show(name: str, figures: Sequence[float]) -> None:
    print(f"{name}: {' | '.join(f'{value:.4g}' for value in figures)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--aiperf", type=Path, help="its program; left out, there is one peer")
    parser.add_argument("--streams", type=int, nargs="*", default=[256, 1024])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--turns", type=int, default=16, help="on real vLLM; 0 starts no engine")
    asked = parser.parse_args()
    (folder := asked.folder.resolve()).mkdir(parents=True, exist_ok=True)
    vllm = prepare_vllm(folder)
    with clients.vllm_bench(folder, vllm.python, vllm.env, vllm.model) as vllm_bench:
        peers = {OURS: clients.paddock_bench(folder), THEIRS: vllm_bench}
        if asked.turns:
            with real_vllm(folder, vllm, "--no-enable-prefix-caching") as url:
                agreement(url, peers, asked.turns)
        if asked.aiperf:
            peers["aiperf"] = clients.aiperf(folder, asked.aiperf, vllm.model)
        on_the_paced_server(folder, peers, asked.streams, asked.repeats)


if __name__ == "__main__":
    main()
