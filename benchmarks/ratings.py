"""Paddock's ratings beside arena-rank's, on the same Parquet file, in one run.

    python -m venv peer && peer/bin/pip install arena-rank==0.1.1 pyarrow
    python -m benchmarks.ratings peer/bin/python

Each measurement has a process of its own, and its clock starts after the imports.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import duckdb

from paddock.adapters.clock import now
from paddock.adapters.home import Home
from paddock.domain.arena.records import Vote
from paddock.services.arena.ratings import fit_ratings
from paddock.services.arena.votes import Reading, import_votes, record_votes
from paddock.services.platform import Platform
from paddock.services.tables.growing_tables import append_battles
from paddock.services.warehouse.publish import refresh_ratings

MODELS, MORE_VOTES, REPEATS = 1000, 10_000, 5

# ru_maxrss would count the parent's memory too.
PEAK = "next(int(line.split()[1]) for line in open('/proc/self/status') if 'VmHWM' in line) * 1024 / 1e9"
_PEER = f"""
import json, sys, time
import pandas
from arena_rank.models.bradley_terry import BradleyTerry
from arena_rank.utils.data_utils import PairDataset

started = time.perf_counter()
pairs = PairDataset.from_pandas(pandas.read_parquet(sys.argv[1], columns=["model_a", "model_b", "winner"]))
fit = BradleyTerry(len(pairs.competitors)).compute_ratings_and_cis(pairs)
ratings, _ = dict(zip(fit["competitors"], fit["ratings"].tolist())), fit["rating_upper"].tolist()
print(json.dumps({{"seconds": time.perf_counter() - started, "peak_gb": {PEAK}, "ratings": ratings}}))
"""
OURS = f"""
import json, sys
from benchmarks import ratings

print(json.dumps({{**ratings.timed(*sys.argv[1:]), "peak_gb": {PEAK}}}))
"""


def timed(step: str, root: str, file: str) -> dict[str, Any]:
    platform = Platform(Home.from_environment(root))
    started = time.perf_counter()
    if step == "import":
        import_votes(platform, Path(file), "default", Reading())
        append_battles(platform, "default")
        return {"seconds": time.perf_counter() - started}
    (fit_ratings if step == "fit" else refresh_ratings)(platform, "default")
    seconds = time.perf_counter() - started
    [board] = fit_ratings(platform, "default")
    return {"seconds": seconds, "battles": board.battles, "ratings": {row.name: row.celo_rating for row in board.rows}}


def write_battles(file: Path, count: int, seed: int, lengths: bool) -> None:
    """Ratings spread evenly over 600 points, pairs drawn evenly, and about one battle in nine tied."""
    draws = [f"hash(i, {seed}, {n}) % 1000003 / 1000003 AS u{n}" for n in range(5)]
    sizes = ", 1 + (u3 * 500)::INT AS length_a, 1 + (u4 * 500)::INT AS length_b" if lengths else ""
    duckdb.execute(f"""
        COPY (
            SELECT 'model-' || a AS model_a, 'model-' || b AS model_b,
                CASE WHEN u2 < p - 0.3 * p * (1 - p) THEN 'model_a'
                    WHEN u2 < p + 0.3 * p * (1 - p) THEN 'tie' ELSE 'model_b' END AS winner {sizes}
            FROM (
                SELECT *, floor(u0 * {MODELS})::INT AS a, (a + 1 + floor(u1 * {MODELS - 1})::INT) % {MODELS} AS b,
                    1 / (1 + 10 ** ((b - a) * 600 / {MODELS} / 400)) AS p
                FROM (SELECT {", ".join(draws)} FROM range({count}) t(i))
            )
        ) TO '{file}'
    """)


def measure(folder: Path, count: int, lengths: bool = False) -> dict[str, Any]:
    file, more, imported, home = (folder / name for name in ("all.parquet", "more.parquet", "imported", "home"))
    write_battles(file, count, 1, lengths)
    shutil.rmtree(imported, ignore_errors=True)
    runs: dict[str, list[Any]] = {
        "import": [run(sys.executable, OURS, "import", imported, file)],
        "fit": [],
        "refresh": [],
    }
    for _ in range(REPEATS):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(imported, home)
        runs["fit"].append(run(sys.executable, OURS, "fit", home, file))
    for turn in range(1, REPEATS + 1):
        write_battles(more, MORE_VOTES, 1 + turn, lengths)
        _cast(Platform(Home.from_environment(home)), more)
        runs["refresh"].append(run(sys.executable, OURS, "refresh", home, file))
        if runs["refresh"][-1]["battles"] != count + turn * MORE_VOTES:
            raise SystemExit("The refresh missed some votes.")
    found = {step: (median(r["seconds"] for r in done), max(r["peak_gb"] for r in done)) for step, done in runs.items()}
    figures = "; ".join(f"{step} {seconds:.2f} s, {peak:.2f} GB" for step, (seconds, peak) in found.items())
    print(f"{count:>10,} battles{' with lengths' * lengths}: {figures}", flush=True)
    return {**found, "ratings": runs["fit"][0]["ratings"]}


def _cast(platform: Platform, file: Path) -> None:
    same, cast = {"arena": "default", "source": "human", "voted_at": now()}, []
    for a, b, outcome, *sizes in duckdb.sql(f"FROM '{file}'").fetchall():
        lengths = dict(zip(("length_a", "length_b"), sizes, strict=False))
        cast.append(Vote(model_a=a, model_b=b, outcome=outcome, **same, **lengths))
    with platform.ledger.write() as db:
        record_votes(db, cast)


def run(python: str, code: str, *arguments: object) -> Any:
    # Otherwise this process would wait for the disk to catch up with what the last one wrote.
    os.sync()
    result = subprocess.run([python, "-c", code, *map(str, arguments)], stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", help="a Python that has arena-rank")
    parser.add_argument("--battles", type=int, default=10_000_000)
    parser.add_argument("--lengths", action="store_true", help="also time battles that have reply lengths")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small, _, ours = (measure(Path(scratch), options.battles * tenths // 10) for tenths in (1, 3, 10))
        peer = run(options.peer, _PEER, Path(scratch, "all.parquet"))
        if options.lengths:
            refresh, _ = measure(Path(scratch), options.battles, lengths=True)["refresh"]
            print(f"refresh with lengths: {peer['seconds'] / refresh:.1f} times faster (target 30)")
    gaps = [ours["ratings"][name] - rating for name, rating in peer["ratings"].items()]
    print(f"arena-rank: {peer['seconds']:.1f} s, {peer['peak_gb']:.2f} GB")
    print(f"ratings differ by at most {max(abs(gap - median(gaps)) for gap in gaps):.3f} points")
    print(
        f"fit: {peer['seconds'] / ours['fit'][0]:.1f} times faster (target 20), in {ours['fit'][1]:.2f} GB (target 2)"
    )
    print(f"refresh: {peer['seconds'] / ours['refresh'][0]:.1f} times faster (target 50)")
    print(f"10 times the battles take {ours['fit'][0] / small['fit'][0]:.1f} times as long (target at most 10)")


if __name__ == "__main__":
    main()
