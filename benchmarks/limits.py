"""How long a refusal takes, and how much memory, for inputs far past their limits.

    python -m benchmarks.limits FOLDER

Each stands beside the same command's refusal of a tiny file.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.contest_home import PADDOCK, new_file, open_home
from paddock import demo
from paddock.services.contest.campaigns import open_campaign, read_manifest

HUGE = 2_000_000_000
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
# By command and file name. A number is a file of that many zero bytes.
CASES: dict[tuple[str, str], dict[str, str | int]] = {
    ("check {}", "a.patch"): {
        "2 GB": HUGE,
        "20,000 files": "".join(new_file(f"vllm/_{n}.py", "x = 1\n").decode() for n in range(20_000)),
        "a million brackets": new_file("vllm/_new.py", "x = " + "(" * 10**6 + "\n").decode(),
    },
    ("campaign create {}", "a.toml"): {
        "2 GB": HUGE,
        "a name of 400,000 parts": "a." * 400_000 + "a = 1",
        "900,000 brackets": "a = " + "[" * 900_000,
        "80,000 unknown settings": "".join(f"k{n} = 1\n" for n in range(80_000)),
    },
    ("campaign create demo --name other --workload {}", "a.jsonl"): {"2 GB": HUGE, "a million brackets": "[" * 10**6},
    ("submit {} --arena default", "a.yaml"): {
        "2 GB": HUGE,
        "200,000 brackets": "a: " + "[" * 200_000,
        "aliases that double 60 times": ALIASES,
    },
    ("battles import {}", "a.csv"): {"a row of 100 MB": "model_a,model_b,winner\na,b," + "x" * 10**8},
    ("battles import {}", "a.jsonl"): {
        "a row of 100 MB": f'{{"model_a": "{"x" * 10**8}"}}',
        "a million brackets": "[" * 10**6,
    },
}


def refusal(command: str, file: Path, content: str | int) -> tuple[float, float, str]:
    """Seconds, peak megabytes and the message."""
    with file.open("w") as written:
        written.write(content) if isinstance(content, str) else written.truncate(content)
    words, started = [str(file) if word == "{}" else word for word in command.split()], time.perf_counter()
    # A child that is forked from here would count this process's memory.
    timed = [sys.executable, "-c", _MEASURED, PADDOCK, *words]
    result = subprocess.run(timed, capture_output=True, text=True, check=True)
    *said, measured = (result.stderr + result.stdout).splitlines()
    code, kilobytes = map(int, measured.split())
    assert code == 1 and "Traceback" not in result.stderr, result.stderr
    cause = next((line for line in said if "would be rejected" in line), said[-1])
    file.unlink()
    return time.perf_counter() - started, kilobytes / 1000, cause.replace(f"{file.parent}/", "")[:100]


_MEASURED = """import resource, subprocess, sys
print(subprocess.run(sys.argv[1:]).returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""

if __name__ == "__main__":
    open_campaign(platform := open_home(folder := Path(sys.argv[1]).resolve()), *read_manifest(demo.CAMPAIGN))
    os.environ.update(platform.home.environment())
    for (command, name), cases in CASES.items():
        least_s, least_mb, _ = refusal(command, folder / name, "?\n")
        for case, content in cases.items():
            seconds, megabytes, message = refusal(command, folder / name, content)
            ratios = f"{seconds / least_s:.1f} and {megabytes / least_mb:.1f} times"
            print(f"{name}, {case}: {seconds:.1f} s and {megabytes:.0f} MB, or {ratios}. {message}", flush=True)
