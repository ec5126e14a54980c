"""An operator's commands."""

import logging
import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from paddock.cli.backend import open_platform
from paddock.cli.options import Json, Workload
from paddock.cli.output import print_json, print_table, report, say

if TYPE_CHECKING:
    from paddock.services.upkeep.doctor import Finding

app = typer.Typer()
log = logging.getLogger("paddock")


Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The portal's. 0 takes a free one.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The portal's. 0.0.0.0 opens it to other machines.")]
_KEYS = "To submit or vote, get a key: paddock keys issue NAME --role submitter|app|operator"
Track = Literal["contest", "arena"]


@app.command()
def demo(track: Annotated[Track, typer.Argument()] = "contest", workload: Workload = None, json: Json = False) -> None:
    """Run a whole small competition, from nothing."""
    if track == "arena" and workload:
        raise typer.BadParameter("--workload is for the contest.")
    elsewhere = _demo_home()
    steps = _arena_demo(json) if track == "arena" else _contest_demo(workload, json)
    if not json:
        command, width = "paddock" if shutil.which("paddock") == sys.argv[0] else sys.argv[0], max(map(len, steps))
        say(
            "", "Try next:", *(f"  {elsewhere}{command} {step:{width}}  # {purpose}" for step, purpose in steps.items())
        )


def _demo_home() -> str:
    """The demo's patches are for a CPU, so beside a home on GPUs it has its own. Returns what names that in a shell."""
    from paddock.adapters.files import write_whole
    from paddock.adapters.home import Home

    if (home := Home.from_environment()).settings().profile != "cuda":
        return ""
    home.make_private()
    write_whole((own := Home(home.root / "demo", home.cache)).settings_file, b'profile = "cpu"\n')
    os.environ.update(own.environment())
    log.info("The demo runs on the CPU, in a home of its own: %s. Your own work will use the GPUs", own.root)
    return f"PADDOCK_HOME={shlex.quote(str(own.root))} "


@app.command()
def up(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    dagster_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="Always on the loopback.")] = 3000,
    json: Json = False,
) -> None:
    """Serve the portal and the Dagster UI, and judge unattended."""
    from paddock.services.scheduling.server import serving, sole_server
    from paddock.services.scheduling.watching import EventWatcher
    from paddock.web.serving.server import serving_portal

    watcher = EventWatcher(platform := open_platform())
    with suppress(KeyboardInterrupt), sole_server(platform.home), serving_portal(platform, host, port) as web:
        log.info("Starting Dagster")
        with serving(platform, dagster_port) as server:
            inbox = platform.inbox.location
            report(
                json,
                {"portal_url": web.url, "dagster_url": server.url, "inbox": inbox, "log": server.log},
                f"Portal: {web.url}",
                f"Dagster UI: {server.url}",
                f"Inbox: {inbox}",
                _KEYS,
                "Ctrl-C stops everything.",
            )
            sys.stdout.flush()
            while True:
                server.raise_if_ended()
                web.raise_if_ended()
                for line in watcher.new_lines():
                    log.info("%s", line)
                time.sleep(1)
    log.info("Stopped")


@app.command()
def portal(port: Port = 8000, host: Host = "127.0.0.1", json: Json = False) -> None:
    """Serve the portal alone. It judges nothing, and starts no engine."""
    from paddock.web.serving.server import serving_portal

    with suppress(KeyboardInterrupt), serving_portal(open_platform(), host, port) as web:
        report(json, {"portal_url": web.url}, f"Portal: {web.url}", _KEYS)
        sys.stdout.flush()
        while True:
            web.raise_if_ended()
            time.sleep(1)


@app.command()
def run(json: Json = False) -> None:
    """Work off everything that is pending, then exit."""
    from paddock.services.arena.deployment import waiting_for_room
    from paddock.services.scheduling.worker import run_worker

    done = run_worker(platform := open_platform(create=False))
    waiting = waiting_for_room(platform)
    report(
        json,
        {"runs": [{"job": work.job, "partition": work.partition or None} for work in done], "waiting": waiting},
        f"Finished {len(done)} run{'s' * (len(done) != 1)}.",
        f"Waiting for room on the device: {', '.join(waiting)}." if waiting else "Nothing is pending.",
    )


@app.command()
def doctor(
    engine: Annotated[bool, typer.Option("--engine", help="Also start a baseline, and try it.")] = False,
    campaign: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="For --engine. Default: the newest open, or a small model.")
    ] = None,
    json: Json = False,
) -> None:
    """Say what this machine lacks, and how to get it."""
    from paddock.adapters.home import Home
    from paddock.services.upkeep.doctor import examine

    if campaign is not None and not engine:
        raise typer.BadParameter("--campaign is for --engine.")
    findings = examine(Home.from_environment())
    if engine:
        findings += _engine_findings(campaign)
    ok = all(finding.ok for finding in findings)
    if json:
        print_json({"ok": ok, "findings": findings})
    else:
        print_table(["check", "ok", "found"], [[f.name, "yes" if f.ok else "NO", f.found] for f in findings])
        say("", *([f"{f.name}: {f.fix}" for f in findings if f.fix] or ["Nothing is missing."]))
    raise typer.Exit(0 if ok else 1)


def _engine_findings(target: str | None) -> list["Finding"]:
    from paddock import demo as bundled
    from paddock.adapters.clock import now
    from paddock.domain.errors import PaddockError
    from paddock.domain.workload import Pool
    from paddock.services.contest.campaigns import list_campaigns, read_manifest
    from paddock.services.upkeep.doctor import Finding
    from paddock.services.upkeep.engine_check import examine_engine, sample_rules

    try:
        every = list_campaigns(platform := open_platform())
        if found := [each for each in every if each.name == target or (target is None and each.is_open(now()))]:
            manifest = found[-1].manifest
            return examine_engine(platform, manifest, platform.objects.load(Pool, manifest.workload.sha256))
        manifest, pool = read_manifest(Path(target) if target else bundled.CAMPAIGN)
        return examine_engine(platform, manifest if target else sample_rules(platform, manifest), pool)
    except PaddockError as error:
        return [Finding(name="engine", ok=False, found=str(error), fix="Mend that, so that an engine can be tried.")]


def _contest_demo(workload: Path | None, json: bool) -> dict[str, str]:
    from paddock.cli.contest_text import print_leaderboard
    from paddock.demo.contest import next_steps, run_demo

    campaign, rows = run_demo(workload)
    if json:
        print_json({"name": campaign.name, "manifest_hash": campaign.manifest_hash, "leaderboard": rows})
    else:
        say("")
        print_leaderboard(rows)
    return next_steps(campaign, rows)


def _arena_demo(json: bool) -> dict[str, str]:
    from paddock.cli.arena_text import print_leaderboard
    from paddock.demo.arena import next_steps, run_demo
    from paddock.web.schemas import ArenaSummary

    arena, rows = run_demo()
    if json:
        print_json({"name": arena.name, "leaderboard": rows})
    else:
        say("")
        print_leaderboard(ArenaSummary.of(arena), rows)
    return next_steps(arena, rows)
