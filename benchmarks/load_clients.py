"""Three load generators, each asked for the same closed loop of completions."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PROMPT = "Explain to a ten-year-old why bread dough rises, and why it stops in the oven."
Timings = dict[str, list[float]]
"""By X-Request-Id: the milliseconds to the first token, and then each gap."""


@dataclass(frozen=True)
class Job:
    url: str
    streams: int
    requests: int
    tokens: int


@dataclass(frozen=True)
class Started:
    """`finish` waits for the timings, and gives them with the CPU seconds used by the time they were written."""

    pid: int
    finish: Callable[[], tuple[Timings, float]]


Client = Callable[[Job], Started]


def cpu_seconds(pid: int) -> float:
    """With its children, living or not."""
    total, root = 0.0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def running(command: Sequence[object], log: Path, env: Mapping[str, str]) -> Iterator["subprocess.Popen[str]"]:
    # A background job starts with Ctrl-C ignored. Dagster would inherit that, and then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pipe, words = subprocess.PIPE, [*map(str, command)]
    with log.open("w") as err, subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=err, env=env, text=True) as run:
        try:
            yield run
        finally:
            run.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def next_line(process: "subprocess.Popen[str]") -> str:
    if not (line := process.stdout.readline() if process.stdout else ""):
        raise RuntimeError(f"{process.args!r} ended early. Its log is in the benchmark's folder.")
    return line.strip()


def paddock_bench(folder: Path) -> Client:
    workload, rows = folder / "prompt.jsonl", folder / "rows.jsonl"
    workload.write_text(json.dumps({"prompt": PROMPT}))

    def start(job: Job) -> Started:
        command = [Path(sys.executable).with_name("paddock"), "bench", f"{job.url}/v1/completions", "--model", "model"]
        command += [f"--concurrency={job.streams}", f"--requests={job.requests}", f"--max-tokens={job.tokens}"]
        command += ["--ignore-eos", "--workload", workload, "--rows", rows]

        def timings() -> Timings:
            every = map(json.loads, rows.read_text().splitlines())
            return {row["request_id"]: [row["ttft_ms"], *row["itl_ms"]] for row in every if not row["error"]}

        return _once(command, folder / "paddock.log", {}, timings)

    return start


@contextmanager
def vllm_bench(folder: Path, python: Path, env: Mapping[str, str], tokenizer: Path) -> Iterator[Client]:
    result = folder / "vllm.json"
    with running([python, Path(__file__).with_name("load_vllm_turns.py")], folder / "vllm-bench.log", env) as turns:

        def start(job: Job) -> Started:
            prefix = f"{secrets.token_hex(4)}-"
            arguments = ["bench", "serve", f"--base-url={job.url}", "--model=model", f"--tokenizer={tokenizer}"]
            arguments += [f"--max-concurrency={job.streams}", f"--num-prompts={job.requests}", "--temperature=0"]
            # Its data sets from a file need pandas, which the engine's environment lacks.
            arguments += ["--dataset-name=random", "--random-input-len=16", f"--random-output-len={job.tokens}"]
            arguments += ["--extra-body", json.dumps({"prompt": PROMPT}), f"--request-id-prefix={prefix}"]
            arguments += ["--disable-tqdm", "--save-result", "--save-detailed", f"--result-filename={result}"]
            print(json.dumps(arguments), file=turns.stdin, flush=True)

            def finish() -> tuple[Timings, float]:
                while next_line(turns) != "ended":
                    pass
                used, saved = cpu_seconds(turns.pid), json.loads(result.read_text())
                each = enumerate(zip(saved["ttfts"], saved["itls"], saved["errors"], strict=True))
                seconds = {f"{prefix}{at}": [first, *gaps] for at, (first, gaps, error) in each if not error}
                return {name: [1000 * value for value in values] for name, values in seconds.items()}, used

            return Started(turns.pid, finish)

        yield start


def aiperf_environment(folder: Path, tokenizer: Path) -> dict[str, str]:
    """Offline, it finds a tokenizer only in the hub's cache. There it is `local/model`."""
    cached, revision = folder / ".cache/huggingface/hub/models--local--model", "0" * 40
    shutil.copytree(
        tokenizer, cached / "snapshots" / revision, ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True
    )
    (cached / "refs").mkdir(exist_ok=True)
    (cached / "refs" / "main").write_text(revision)
    return {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "HOME": str(folder)}


def aiperf(folder: Path, program: Path, tokenizer: Path) -> Client:
    inputs, out, offline = folder / "aiperf.jsonl", folder / "aiperf", aiperf_environment(folder, tokenizer)
    inputs.write_text(json.dumps({"text": PROMPT}))

    def start(job: Job) -> Started:
        shutil.rmtree(out, ignore_errors=True)
        command: list[object] = [program, "profile", "--url", job.url, "--model", "model", "--tokenizer", "local/model"]
        command += ["--endpoint-type", "completions", "--streaming", "--use-server-token-count"]
        command += ["--concurrency", job.streams, "--request-count", job.requests, "--artifact-dir", out]
        command += ["--input-file", inputs, "--custom-dataset-type", "single_turn"]
        command += ["--extra-inputs", f"max_tokens:{job.tokens}", "ignore_eos:true", "temperature:0"]
        command += ["--ui-type", "none", "--no-gpu-telemetry", "--no-server-metrics"]

        def timings() -> Timings:
            records = map(json.loads, (out / "profile_export.jsonl").read_text().splitlines())
            each = {row["metadata"]["x_request_id"]: row["metrics"] for row in records if not row.get("error")}
            return {
                name: [metrics["time_to_first_token"]["value"], *metrics["inter_chunk_latency"]["value"]]
                for name, metrics in each.items()
            }

        return _once(command, folder / "aiperf.log", offline, timings, out / "profile_export_aiperf.json")

    return start


def _once(
    command: Sequence[object],
    log: Path,
    env: Mapping[str, str],
    timings: Callable[[], Timings],
    summary: Path | None = None,
) -> Started:
    """Once the file `summary` is there, the rest is shutting down, which is not counted."""
    with log.open("a") as out:
        process = subprocess.Popen([*map(str, command)], stdout=out, stderr=out, env={"PATH": os.defpath, **env})

    def finish() -> tuple[Timings, float]:
        # It is not reaped yet, so its times can still be read.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | (os.WNOHANG if summary else 0)):
            if summary and summary.exists():
                break
            time.sleep(0.05)
        used = cpu_seconds(process.pid)
        if process.wait():
            raise RuntimeError(f"{command[0]} failed. See {log}.")
        return timings(), used

    return Started(process.pid, finish)
