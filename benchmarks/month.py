"""A home's size over a simulated month, with votes rated every two hours, and a patch withdrawn each day.

python -m benchmarks.month FOLDER

The runs are real, and nobody calls `paddock gc`. A day passes when the home's files and records are dated back by one.
"""

import os
import random
import sys
from datetime import timedelta
from pathlib import Path

from benchmarks.contest_home import new_file, open_home, send
from dagster_project.direct import work_off
from paddock import demo
from paddock.adapters.clock import now
from paddock.adapters.ledger import counters, patches, schema, submissions
from paddock.domain.arena.records import Vote
from paddock.services.arena.votes import record_votes
from paddock.services.contest import intake
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.submissions import cancel
from paddock.services.platform import Platform
from paddock.services.upkeep.garbage import DAY_S, LAST_COLLECTED

DAYS, RUNS, VOTES, MODELS = 30, 12, 20, [f"model-{number}" for number in range(10)]
PARTS = ("dagster", "registry", "objects", "warehouse", "ledger.sqlite")
RANDOM = random.Random(0)


def vote(platform: Platform) -> None:
    same = {"arena": "default", "source": "human", "voted_at": now(), "outcome": "model_a"}
    pairs = (RANDOM.sample(MODELS, 2) for _ in range(VOTES))
    with platform.ledger.write() as db:
        record_votes(db, [Vote(model_a=a, model_b=b, **same) for a, b in pairs])
    # As a step that was cut off would leave.
    platform.objects.put(RANDOM.randbytes(20_000))


def build_and_withdraw(platform: Platform) -> None:
    patch_id = send(
        platform, "demo", "new.patch", new_file("vllm/_new.py", f"x = '{RANDOM.randbytes(50_000).hex()}'\n")
    )
    for step in (intake.verify_artifact, intake.patch_source, intake.build_image, cancel):
        step(platform, patch_id)


def let_a_day_pass(platform: Platform) -> None:
    for file in (file for part in ("objects", "registry") for file in (platform.home.root / part).rglob("*")):
        os.utime(file, (file.stat().st_mtime - DAY_S,) * 2)
    with platform.ledger.write() as db:
        counters.save(db, LAST_COLLECTED, (counters.find(db, LAST_COLLECTED) or 0) - DAY_S)
        for patch in patches.of_campaign(db, "demo"):
            # Not by `patches.update`, which would have each one published again.
            submissions.update(db, schema.patches, patch.id, {"updated_at": patch.updated_at - timedelta(days=1)})


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def main(folder: Path) -> None:
    (folder / "home").mkdir()
    (folder / "home/paddock.toml").write_text("warehouse_grace_s = 0\n")
    open_campaign(platform := open_home(folder), *read_manifest(demo.CAMPAIGN))
    print("Megabytes at the end of each day:", *PARTS, "all", sep="\t")
    for day in range(1, DAYS + 1):
        build_and_withdraw(platform)
        for _ in range(RUNS):
            vote(platform)
            work_off(platform)
        sizes = (megabytes(platform.home.root / part) for part in (*PARTS, ""))
        print(day, *(f"{size:.1f}" for size in sizes), sep="\t", flush=True)
        let_a_day_pass(platform)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
