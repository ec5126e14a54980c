"""`paddock compare` on real vLLM, as a user runs it: its verdicts, and how long they take. About 30 minutes.

    python -m benchmarks.compare FOLDER [verdicts] [quick] [sides] [settings]

- verdicts: a faster, a slower and a wrong patch, with the defaults.
- quick: `--quick` in a checkout, before and after an edit of one line.
- sides: two values of a flag, two running servers, and two releases. The other release is built first.
- settings: an entry that is only a flag leads a campaign, on a CPU that computes in bfloat16. One outside its range
  is rejected.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cheats import FILES, WINNER
from benchmarks.contest_home import PADDOCK, open_home
from benchmarks.plain_vllm import prepare_vllm, real_vllm
from paddock import demo
from paddock.adapters.building.releases import pinned_version

RELEASE, OTHER_RELEASE = pinned_version("vllm"), "0.30.0"
SETTINGS = '\n[settings]\n"--dtype" = ["float16", "bfloat16"]\n"--max-num-seqs" = { min = 1, max = 64 }\n'


def paddock(*arguments: object) -> dict:
    done = subprocess.run([PADDOCK, *map(str, arguments), "--json"], stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout)


def compared(title: str, start_s: float | None, *arguments: object) -> None:
    started, result = time.perf_counter(), paddock("compare", *arguments)
    seconds = time.perf_counter() - started
    took = f"{seconds:.0f} s" + (f", {seconds / start_s:.1f} starts" if start_s else "")
    print(f"| {title} | {result['verdict']} | {result['reason']} | {took} |", flush=True)


def plain_start(folder: Path) -> float:
    vllm, started = prepare_vllm(folder), time.perf_counter()
    with real_vllm(folder, vllm):
        print(f"Plain `vllm serve` starts in {(seconds := time.perf_counter() - started):.1f} s")
    return seconds


def quick(folder: Path, start_s: float) -> None:
    paddock("campaign", "create", "demo")
    paddock("campaign", "source", "demo", checkout := folder / "vllm")
    compared("--quick, with nothing warm", start_s, RELEASE, checkout, "--quick")
    with (checkout / "vllm/v1/core/sched/scheduler.py").open("a") as file:
        file.write("EDITED = True\n")
    compared("--quick, after an edit", start_s, RELEASE, checkout, "--quick")


def servers(folder: Path) -> None:
    (other := folder / "other").mkdir()
    vllm = prepare_vllm(folder)
    with real_vllm(folder, vllm) as a, real_vllm(other, vllm, "--dtype=float16") as b:
        compared("Two servers", None, a, b)


def settings(folder: Path) -> None:
    prompts = demo.CAMPAIGN.with_name("traffic.jsonl")
    (rules := folder / "settings.toml").write_text(demo.CAMPAIGN.read_text() + SETTINGS)
    paddock("campaign", "create", rules, "--name", "flags", "--workload", prompts)
    for flags in ("--max-num-seqs 65", "--dtype bfloat16"):
        status = paddock("submit", "--campaign", "flags", "--flags", flags, "--wait")
        outcome = status["reason"] or f"{status['score']:+.1%}{', and leads' * status['leader']}"
        print(f"{flags}: {status['status']}, {outcome}. Verified: {paddock('verify', status['id'])['ok']}")


def main(folder: Path, parts: Sequence[str]) -> None:
    os.environ |= open_home(folder).home.environment()
    start_s = plain_start(folder) if {"verdicts", "quick"} & set(parts) else 0
    if "verdicts" in parts:
        for name in (WINNER, "slow-down", "ignore-temperature"):
            compared(name, start_s, RELEASE, FILES[name])
    if "quick" in parts:
        quick(folder, start_s)
    if "sides" in parts:
        more = ["--concurrency", "1,4", "--profile", "--report", folder / "report.html", "--price", 0.1]
        compared("A flag", None, RELEASE, RELEASE, "--flags-b", "--dtype bfloat16", *more)
        servers(folder)
        compared("Two releases", None, OTHER_RELEASE, RELEASE)
    if "settings" in parts:
        settings(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["verdicts", "quick", "sides", "settings"])
