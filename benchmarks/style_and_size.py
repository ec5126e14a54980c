"""Style-controlled ratings beside arena-rank's, and an import of 20,000 competitors, in one run.

    python -m benchmarks.style_and_size peer/bin/python

`benchmarks.ratings` says how the peer is made, and how a fit is timed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks.ratings import MODELS, OURS, PEAK, run
from benchmarks.simulated_votes import styled
from paddock.domain.arena.style import FEATURES

BATTLES, REPEATS = 10_000_000, 3

_PEER = f"""
import json, sys, time
import pandas
from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
from arena_rank.utils.data_utils import ContextualPairDataset

started, features = time.perf_counter(), {list(FEATURES)}
votes = pandas.read_parquet(sys.argv[1])
for name in features:
    a, b = votes[name + "_a"], votes[name + "_b"]
    votes[name] = (a - b) / (a + b).clip(lower=1)
pairs = ContextualPairDataset.from_pandas(votes, features)
ContextualBradleyTerry(len(pairs.competitors), len(features)).compute_ratings_and_cis(pairs)["rating_upper"].tolist()
print(json.dumps({{"seconds": time.perf_counter() - started, "peak_gb": {PEAK}}}))
"""


def write_battles(file: Path, size: int, count: int, shape: str = "random", with_style: bool = True) -> None:
    _, sides, battles = styled(0, size, count, shape)
    names, outcomes = pl.Series([f"model-{at}" for at in range(size)]), pl.Series(["model_b", "tie", "model_a"])
    columns = {
        "model_a": names[battles.a],
        "model_b": names[battles.b],
        "winner": outcomes[battles.result + np.int64(1)],
    }
    if with_style:
        columns |= {
            f"{name}_{s}": side[at] for at, name in enumerate(FEATURES) for s, side in zip("ab", sides, strict=True)
        }
    pl.DataFrame(columns).write_parquet(file)


def prepare_style(folder: Path) -> None:
    write_battles(folder / "style.parquet", MODELS, BATTLES)
    run(sys.executable, OURS, "import", folder / "imported", folder / "style.parquet")


def time_style(folder: Path, peer: str) -> None:
    fits = []
    for _ in range(REPEATS):
        shutil.rmtree(home := folder / "home", ignore_errors=True)
        shutil.copytree(folder / "imported", home)
        fits.append(run(sys.executable, OURS, "fit", home, ""))
    seconds, theirs = median(fit["seconds"] for fit in fits), run(peer, _PEER, folder / "style.parquet")
    print(f"All three ratings: {seconds:.1f} s, {max(fit['peak_gb'] for fit in fits):.2f} GB")
    print(f"arena-rank's style control: {theirs['seconds']:.1f} s, {theirs['peak_gb']:.2f} GB")
    print(f"{theirs['seconds'] / seconds:.1f} times faster (target 10)", flush=True)


def time_import(file: Path, label: str) -> None:
    """The whole command, from its start."""
    with tempfile.TemporaryDirectory() as home:
        started = time.perf_counter()
        code = f"import atexit; from paddock.cli.main import main; atexit.register(lambda: print({PEAK})); main()"
        command = [sys.executable, "-c", code, "battles", "import", file]
        peak = subprocess.check_output(command, env=os.environ | {"PADDOCK_HOME": home}).split()[-1]
        print(f"{label}: {time.perf_counter() - started:.1f} s, {float(peak):.2f} GB", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        prepare_style(folder := Path(scratch))
        time_style(folder, sys.argv[1])
        for size, shape, with_style in (
            (20_000, "random", False),
            (20_000, "in time", False),
            (20_000, "random", True),
            (50_000, "random", False),
        ):
            write_battles(file := folder / "large.parquet", size, 50 * size, shape, with_style)
            time_import(file, f"{size:,} competitors, {50 * size:,} votes, {shape}{', with style' * with_style}")


if __name__ == "__main__":
    main()
