"""`paddock demo` beside the released commit's, with an empty cache and then with a warm one.

python -m benchmarks.demos FOLDER

Each is installed from this repository's git URL, so only what is committed counts, and runs outside the checkout.
"""

import os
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


def demo_seconds(paddock: Path, folder: Path, cache: str) -> float:
    places = {"PADDOCK_HOME": str(folder / f"home-{cache}"), "PADDOCK_CACHE": str(folder / "cache"), "PYTHONPATH": ""}
    started = time.perf_counter()
    with (folder / f"{cache}.log").open("w") as log:
        subprocess.run([paddock, "demo"], cwd=folder, env=os.environ | places, stdout=log, stderr=log, check=True)
    return time.perf_counter() - started


def main(folder: Path) -> None:
    commands = {name: installed(folder / name, commit) for name, commit in COMMITS.items()}
    for cache, target in TARGETS.items():
        release, ours = (demo_seconds(commands[name], folder / name, cache) for name in COMMITS)
        print(f"The demo, {cache} cache: {ours:.0f} s, against {release:.0f}: {ours / release:.2f} (target {target})")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
