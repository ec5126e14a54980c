"""An operator's commands."""

import logging
import time
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from paddock.cli.options import Json, Workload
from paddock.cli.output import print_json, print_table, say

app = typer.Typer()
log = logging.getLogger("paddock")


class Track(StrEnum):
    contest = "contest"


@app.command()
def demo(
    track: Annotated[Track, typer.Argument()] = Track.contest, workload: Workload = None, json: Json = False
) -> None:
    """Run a whole small competition, from nothing."""
    from paddock.cli.contest_text import print_leaderboard
    from paddock.demo.contest import next_steps, run_demo

    campaign, rows = run_demo(workload)
    if json:
        print_json({"name": campaign.name, "manifest_hash": campaign.manifest_hash, "leaderboard": rows})
    else:
        say("")
        print_leaderboard(rows)
        say("", "Try next:", *next_steps(campaign, rows))


@app.command()
def up(
    dagster_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The UI's port.")] = 3000,
    json: Json = False,
) -> None:
    """Serve the Dagster UI, and judge unattended."""
    from dagster_project.server import serving
    from services.contest.following import Follower
    from services.platform import Platform

    follower = Follower(platform := Platform())
    log.info("Starting Dagster")
    with suppress(KeyboardInterrupt), serving(platform, dagster_port) as server:
        if json:
            print_json({"dagster_url": server.url, "inbox": platform.objects.inbox, "log": server.log})
        else:
            say(f"Dagster UI: {server.url}", f"Inbox: {platform.objects.inbox}", "Ctrl-C stops everything.")
        print(end="", flush=True)
        while True:
            server.raise_if_ended()
            for line in follower.news():
                log.info("%s", line)
            time.sleep(1)
    log.info("Stopped")


@app.command()
def run(json: Json = False) -> None:
    """Work off everything that is pending, then exit."""
    from dagster_project.direct import work_off
    from services.platform import Platform

    done = work_off(Platform(create=False))
    if json:
        print_json({"runs": [{"job": work.job, "partition": work.partition or None} for work in done]})
    else:
        say(f"Finished {len(done)} run{'s' * (len(done) != 1)}. Nothing is pending.")


@app.command()
def doctor(json: Json = False) -> None:
    """Say what this machine lacks, and how to get it."""
    from resources.home import Home
    from services.doctor import examine

    findings = examine(Home.from_environment())
    ok = all(finding.ok for finding in findings)
    if json:
        print_json({"ok": ok, "findings": findings})
    else:
        print_table(["check", "ok", "found"], [[f.name, "yes" if f.ok else "NO", f.found] for f in findings])
        say("", *([f"{f.name}: {f.fix}" for f in findings if f.fix] or ["Nothing is missing."]))
    raise typer.Exit(0 if ok else 1)
