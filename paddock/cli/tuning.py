"""`paddock tune`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from paddock import demo
from paddock.cli.backend import open_platform
from paddock.cli.options import (
    Column,
    Concurrency,
    Json,
    MaxE2e,
    MaxItl,
    MaxTtft,
    Model,
    Price,
    ReportFile,
    Rules,
    TimeUnit,
    Trust,
    amount,
    clients_in,
    login,
)
from paddock.cli.output import print_json, print_table, say

app = typer.Typer()


@app.command()
def tune(
    side: Annotated[str | None, typer.Argument(metavar="[SIDE]", help="A release, a checkout or a patch.")] = None,
    flags: Annotated[str, typer.Option(metavar="TEXT", help="Your present settings, which are the start.")] = "",
    model: Model = None,
    workload: Annotated[Path | None, typer.Option(metavar="FILE", help="Your log. Default: the demo's.")] = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    concurrency: Concurrency = None,
    rules: Rules = None,
    max_ttft_ms: MaxTtft = None,
    max_itl_ms: MaxItl = None,
    max_e2e_ms: MaxE2e = None,
    good: Annotated[float, typer.Option(metavar="PERCENT", min=1, max=100, help="Must keep within the limits.")] = 90,
    space: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own, as a campaign's [settings].")] = None,
    lossy: Annotated[bool, typer.Option("--lossy", help="Also try settings that lower the precision.")] = False,
    budget: Annotated[float | None, amount("SECONDS", "Default: 1800, or 40 of the engine's starts.")] = None,
    price: Price = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME", help="Search its [settings] instead.")] = None,
    enter: Annotated[bool, typer.Option("--enter", help="Submit the winner to that campaign.")] = False,
    report_file: ReportFile = None,
    trust: Trust = False,
    json: Json = False,
) -> None:
    """Find the settings to deploy, and prove their gain: the highest rate within limits, or the most time saved."""
    from paddock.domain.bench.report import Limits
    from paddock.domain.comparison.report import trials
    from paddock.domain.traffic.formats import given_workload
    from paddock.services.comparing import tuning
    from paddock.services.comparing.pairing import Options
    from paddock.web.report import check_report, write_report

    limits = Limits(ttft_ms=max_ttft_ms, itl_ms=max_itl_ms, e2e_ms=max_e2e_ms)
    has_own = any((flags, model, workload, concurrency, rules, space, lossy, limits != Limits()))
    if (side is None) == (campaign is None) or (campaign and has_own) or (enter and not campaign):
        raise typer.BadParameter("Give a SIDE, or else --campaign, which brings its own rules and may have --enter.")
    if concurrency and limits != Limits():
        raise typer.BadParameter("With limits, requests arrive at the rates that it tries. Leave out --concurrency.")
    check_report(report_file, price)
    given = given_workload(workload, time_unit, column)
    options = Options(flags, "", model, given, rules, clients_in(concurrency), budget=budget, trust=trust)
    command = shlex.join(["paddock", *sys.argv[1:]])
    wishes = tuning.Wishes(limits, good / 100, space, lossy, price, campaign, login() if enter else None, command)
    result = tuning.tune(open_platform(create=not campaign), side, options, wishes, demo.CAMPAIGN)
    found = result.tuning
    assert found
    if report_file:
        write_report(result, report_file, price)
    if json:
        print_json(result.model_dump(mode="json", exclude={"tuning"}) | found.model_dump(mode="json"))
        return
    print_table((section := trials(result)).columns, section.rows)
    say("", f"It is kept as {result.id}. `paddock report {result.id} FILE.html` writes its report.")
    say(*(f"Note: {note}." for note in result.notes), *[f"It is entered as {found.entered}."] * bool(found.entered))
    say("", f"{result.verdict}: {result.reason}", *[str(found.capacity)] * bool(found.capacity), "", found.command)
