"""A round on engines that compile their graphs, one at a time: how long each start takes, from an empty cache on.

python -m benchmarks.warm_start FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.contest_home import new_file, open_home, send
from dagster_project.direct import work_off
from paddock import demo
from paddock.adapters.engines import launcher
from paddock.adapters.engines.launcher import warm_up
from paddock.domain.frozen import sha256
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.standings import patch_status

RULES = f"""name = "compiled"
model.repo = "distilbert/distilgpt2"
workload = {{file = {json.dumps(str(demo.CAMPAIGN.with_name("prompts.jsonl")))}, prompts_per_round = 6, max_tokens = 6}}
engine = {{flags = ["--dtype", "float32"], start_timeout_s = 900}}
timing = {{mode = "apart", concurrency = [1]}}
scoring.margin = 0.99
"""


def main(folder: Path) -> None:
    platform = open_home(folder)
    (rules := folder / "rules.toml").write_text(RULES)
    manifest = open_campaign(platform, *read_manifest(rules)).manifest
    (platform.baseline(manifest).host_files().compiled / f"{sha256(manifest.model.canonical())}.tar").unlink(
        missing_ok=True
    )
    start, passes = launcher.Launcher.start, list[list[float]]()

    def noted(*arguments: Any) -> Any:
        engine = start(*arguments)
        if passes:
            warming = ", ".join(f"{seconds:.2f}" for seconds in passes.pop())
            print(f"{engine.lease.owner}: started in {engine.lease.start_seconds:.0f} s. Warm-up passes: {warming} s")
        return engine

    patch_id = send(platform, manifest.name, "nothing.patch", new_file("vllm/_new.py", "x = 1\n"))
    with (
        patch.object(launcher.Launcher, "start", noted),
        patch.object(launcher, "warm_up", lambda *arguments: passes.append(warm_up(*arguments))),
    ):
        work_off(platform)
    print(f"{patch_id} is {patch_status(platform, patch_id).status}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
