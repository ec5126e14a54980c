"""`paddock demo` beside the released commit's, with an empty cache and then with a warm one.

python -m benchmarks.demos FOLDER [once]

Each is installed from this repository's git URL, so only what is committed counts, and runs outside the checkout.
With `once`, the warm runs are left out. What the first took after its campaign was open comes near them.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.peers import ROOT, peer

COMMITS = {"release": "88743e8", "ours": "HEAD"}
TARGETS = {"empty": 0.75, "warm": 0.8}


def installed(folder: Path, commit: str) -> Path:
    def git(*words: str) -> str:
        return subprocess.check_output(["git", "-C", ROOT, *words], text=True).strip()

    folder.mkdir()
    (pins := folder / "constraints.txt").write_text(git("show", f"{commit}:constraints.txt"))
    source = f"git+{ROOT.as_uri()}@{git('rev-parse', commit)}"
    return peer(folder, "--compile-bytecode", "--constraint", str(pins), source) / "paddock"


def demo_seconds(paddock: Path, folder: Path, cache: str) -> tuple[float, float]:
    """In all, and from when the campaign was open."""
    places = {"PADDOCK_HOME": str(folder / f"home-{cache}"), "PADDOCK_CACHE": str(folder / "cache"), "PYTHONPATH": ""}
    started = time.perf_counter()
    with (file := folder / f"{cache}.log").open("w") as log:
        subprocess.run([paddock, "demo"], cwd=folder, env=os.environ | places, stdout=log, stderr=log, check=True)
    taken = time.perf_counter() - started
    [(minutes, seconds)] = re.findall(r"\[ ?(\d+):(\d+)\] The campaign demo is open", file.read_text())
    return taken, taken - 60 * int(minutes) - int(seconds)


def main(folder: Path, caches: list[str]) -> None:
    commands = {name: installed(folder / name, commit) for name, commit in COMMITS.items()}
    for cache in caches:
        runs = [demo_seconds(commands[name], folder / name, cache) for name in COMMITS]
        for part, release, ours in zip(("in all", "once it was open"), *runs, strict=True):
            print(f"The demo, {cache} cache, {part}: {ours:.0f} s, against {release:.0f}: {ours / release:.2f}")
        print(f"The target is {TARGETS[cache]} in all", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), ["empty"] if sys.argv[2:] == ["once"] else list(TARGETS))
