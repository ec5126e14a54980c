"""Each command that starts no engine, and each page, on a small home and on a large one.

    python -m benchmarks.commands FOLDER [WORD...]

The homes are simulated: 10 or 10,000 submissions in each track, a thousand or a million votes, and files of 100 or
100,000 rows. A command is timed once, whole. A page is the median of five. Words keep only the lines that hold one.
"""

import json
import os
import random
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import httpx

from benchmarks.contest_home import PADDOCK
from benchmarks.portal import portal_of
from benchmarks.simulated_home import fill
from paddock import demo
from paddock.adapters.home import Home
from paddock.domain.contest.hotkey import Hotkey
from paddock.services.keys import issue_key
from paddock.services.platform import Platform
from paddock.web.guard import KEY_COOKIE

SIZES = {"small": (10, 1000, 100), "large": (10_000, 1_000_000, 100_000)}
PATCH = demo.CAMPAIGN.with_name("patches") / "fp16-weights.patch"
COMMANDS = f"""--help
    battles import votes.csv
    run
    status demo-p5
    status model-5_v1
    status
    leaderboard contest
    leaderboard contest --csv
    leaderboard arena
    leaderboard arena --csv
    feedback model-5_v1
    battles voters
    battles void voter-7
    sql "SELECT count(*) FROM battles"
    sql "FROM head_to_head" --csv
    warehouse sync copy
    campaign list
    campaign show demo
    campaign source demo source
    arena list
    check {PATCH}
    submit {PATCH}
    cancel demo-p{{next}}
    hotkey my.key
    payments import payments.csv
    keys issue ada
    keys invite
    keys list
    workload show chats.jsonl
    workload show trace.csv
    doctor
    gc --dry-run
    backup backup
    campaign close demo"""
PAGES = """/ /me /api /key /metrics /campaigns/demo /campaigns/demo/submit /rounds/demo-r1 /submissions/demo-p5
    /arenas/default /arenas/default/leaderboard.csv /arenas/default/submit /submissions/model-5_v1
    /submissions/model-5_v1/feedback /submissions/model-5_v1/compare?with=model-6_v1 /api/v1/campaigns
    /api/v1/campaigns/demo/leaderboard /api/v1/campaigns/demo/rounds /api/v1/arenas /api/v1/arenas/default/leaderboard
    /api/v1/submissions/demo-p5 /api/v1/me/submissions /openapi.json"""


def write_files(folder: Path, models: int, votes: int, rows: int) -> None:
    chance, words = random.Random(0), demo.CAMPAIGN.with_name("prompts.jsonl").read_text().split()
    sides = (chance.sample(range(1, min(models, 1000) + 1), 2) for _ in range(votes))
    cast = (f"model-{a}_v1,model-{b}_v1,{chance.choice('ab')},voter-{at % 499}" for at, (a, b) in enumerate(sides))
    said = (" ".join(chance.choices(words, k=80)) for _ in range(rows))
    chats = (json.dumps({"messages": [{"role": "user", "content": text}], "max_tokens": 64}) for text in said)
    payer = Hotkey.from_seed(bytes(32)).address
    for name, lines in {
        "votes.csv": ["model_a,model_b,winner,voter", *cast],
        "chats.jsonl": chats,
        "trace.csv": ["timestamp_s,input_length,output_length", *(f"{at},{at % 900 + 1},9" for at in range(rows))],
        "payments.csv": ["block,index,amount,hotkey", *(f"{at + 1},1,0.15,{payer}" for at in range(rows))],
    }.items():
        (folder / name).write_text("\n".join(lines))


def timed(folder: Path, size: str, only: Sequence[str]) -> Iterator[tuple[str, float]]:
    ((folder := folder / size) / "copy").mkdir(parents=True)
    fill(platform := Platform(Home.from_environment(folder / "home")), SIZES[size][0])
    write_files(folder, *SIZES[size])
    for line in map(str.strip, COMMANDS.splitlines()):
        if not only or any(word in line for word in only):
            words, began = shlex.split(line.format(next=SIZES[size][0] + 1)), time.perf_counter()
            environment = os.environ | platform.home.environment()
            subprocess.run([PADDOCK, *words], cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
            yield line.replace(f"{PATCH.parent}/", ""), time.perf_counter() - began
    key = issue_key(platform, "team-5", "operator")[1]
    headers = {"Authorization": f"Bearer {key}", "Cookie": f"{KEY_COOKIE}={key}"}
    with portal_of(platform) as url, httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
        for path in (path for path in PAGES.split() if not only or any(word in path for word in only)):
            answers = [client.get(path).raise_for_status() for _ in range(5)]
            yield path, median(answer.elapsed.total_seconds() for answer in answers)


if __name__ == "__main__":
    small, large = (dict(timed(Path(sys.argv[1]), size, sys.argv[2:])) for size in SIZES)
    for name in sorted(large, key=large.__getitem__):
        print(f"{small[name]:7.3f} s {large[name]:7.3f} s  {name}")
