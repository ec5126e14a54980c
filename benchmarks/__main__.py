"""Runs the benchmarks one after another, and keeps what each prints. All of them take about six hours.

    make bench [ARGS="NAME..."]

Run nothing else meanwhile. The peers are installed beside the results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.contest_home import PADDOCK
from benchmarks.peers import ROOT, peer

Command = Sequence[object]
ELSEWHERE = ["--ignore=tests/faults", "--ignore=tests/services/contest/test_audit.py"]


def script(name: str, *arguments: object) -> Command:
    return [sys.executable, "-m", f"benchmarks.{name}", *arguments]


BENCHMARKS: dict[str, Callable[[Path], Command]] = {
    "demo": lambda folder: script("demos", folder),
    # It would otherwise inherit the ARGS of `make bench`.
    "make_test": lambda _: ["make", "test", "ARGS=--durations=4"],
    "arena_demo": lambda _: [PADDOCK, "demo", "arena"],
    "load": lambda folder: script("load", folder, "--aiperf", peer(folder, "aiperf==0.13.0") / "aiperf"),
    "overhead": lambda folder: script("overhead", folder),
    "commands": lambda folder: script("commands", folder),
    "month": lambda folder: script("month", folder),
    "intake": lambda _: script("intake"),
    "surface": lambda folder: script("surface", folder),
    "gate_limits": lambda folder: script("gate_limits", folder),
    "scale": lambda folder: script("scale", folder),
    "limits": lambda folder: script("limits", folder),
    "faults": lambda _: [sys.executable, "-m", "pytest", "tests/faults"],
    "judge": lambda folder: script("judge", folder, "planted", "waits", "production", "steady"),
    "judge_beside_neighbours": lambda folder: script("judge", folder, "planted", "--neighbours", 2),
    "compare": lambda folder: script("compare", folder),
    "tune": lambda folder: script("tune", folder, "grid", "search", "served", "no_help", "wrong", "limits"),
    "engineer": lambda folder: script("engineer", folder),
    "cheats": lambda folder: script("cheats", folder),
    "audit_under_load": lambda _: [sys.executable, "-m", "pytest", "tests/services/contest/test_audit.py"],
    "audit": lambda folder: script("audit", folder / "audit", "--parser", "tools"),
    "warm_start": lambda folder: script("warm_start", folder),
    "real_engines": lambda _: [sys.executable, "-m", "pytest", "-m", "benchmark", *ELSEWHERE],
    "portal": lambda _: script("portal"),
    "ratings": lambda folder: script("ratings", peer(folder, "arena-rank==0.1.1", "pyarrow") / "python", "--lengths"),
    "style_and_size": lambda folder: script("style_and_size", peer(folder, "arena-rank==0.1.1", "pyarrow") / "python"),
    "arena": lambda folder: script("arena", folder),
    "cut_error": lambda _: ["env", "OPENBLAS_NUM_THREADS=1", *script("cut_error")],
    "quantization": lambda _: [sys.executable, ROOT / "benchmarks" / "quantization.py"],
}


def run(name: str, results: Path) -> bool:
    (folder := results / name).mkdir()
    command, environment = BENCHMARKS[name](folder), {"PADDOCK_HOME": str(folder / "home"), "PYTHONUNBUFFERED": "1"}
    print(f"\n== {name}", flush=True)
    started = time.perf_counter()
    with (results / f"{name}.txt").open("w") as kept:
        words, pipe = [*map(str, command)], subprocess.PIPE
        with subprocess.Popen(words, cwd=ROOT, env=os.environ | environment, stdout=pipe, text=True) as process:
            for line in process.stdout or ():
                for file in (sys.stdout, kept):
                    print(line, end="", file=file, flush=True)
        minutes, seconds = divmod(round(time.perf_counter() - started), 60)
        for file in (sys.stdout, kept):
            print(f"{name} {'FAILED after' if process.returncode else 'took'} {minutes} min {seconds} s", file=file)
    return not process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"{unknown[0]} is no benchmark. Use {', '.join(BENCHMARKS)}.")
    results = Path(tempfile.mkdtemp(prefix="paddock-benchmarks-"))
    failed = [name for name in dict.fromkeys(names) if not run(name, results)]
    print(f"\nThe results are in {results}.")
    sys.exit(f"These failed: {', '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main()
