"""`paddock compare`, `paddock report` and `paddock serve`."""

import logging
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

import paddock
from paddock import demo
from paddock.cli.backend import open_platform
from paddock.cli.options import (
    Column,
    Concurrency,
    Flags,
    Json,
    Model,
    Price,
    Profile,
    ReportFile,
    Rules,
    TimeUnit,
    Trust,
    clients_in,
)
from paddock.cli.output import print_json, print_table, report, say
from paddock.domain.errors import PaddockError, Unbuildable
from paddock.domain.text import printable

if TYPE_CHECKING:
    from paddock.domain.comparison.record import Comparison
    from paddock.services.comparing.serving import Recipe

app = typer.Typer()

FAILED = 3
# git bisect skips a commit at the first, and ends at the second.
SKIP, ABORT = 125, 128


@app.command()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="0.31.0, sglang:1.0.1, PATH, PATH@REF, a patch or a URL.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The same. A patch is applied to A.")],
    flags_a: Annotated[str, typer.Option(metavar="TEXT", help='As in "NAME=1 --dtype float16".')] = "",
    flags_b: Annotated[str, typer.Option(metavar="TEXT")] = "",
    model: Model = None,
    workload: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the demo's traffic.")] = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    concurrency: Concurrency = None,
    rules: Rules = None,
    margin: Annotated[float, typer.Option(metavar="X", help="The smallest difference that matters.")] = 0.05,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Default: 600, or more on GPUs.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A rough answer, with no audit. A stays warm.")] = False,
    profile: Profile = False,
    report_file: ReportFile = None,
    price: Price = None,
    fail_on: Annotated[
        str, typer.Option(metavar="VERDICTS", help=f"These exit {FAILED}, as wrong does. Or none.")
    ] = "",
    trust: Trust = False,
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="Is kept with it, such as nightly.")] = None,
    bisect: Annotated[bool, typer.Option("--bisect", help="Exit as `git bisect run` needs: slower is bad.")] = False,
    json: Json = False,
) -> None:
    """Say whether B is faster than A, and still right. It needs no campaign."""
    from paddock.domain.comparison.answer import Answer

    if unknown := (failing := set(filter(None, re.split(r"[,\s]", fail_on)))) - {*get_args(Answer), "none"}:
        raise typer.BadParameter(f"--fail-on has {min(unknown)}. Choose from {', '.join(get_args(Answer))}, or none.")
    failing = (failing or {"slower"}) if bisect else failing | (set() if "none" in failing else {"wrong"})
    try:
        result = paddock.compare(
            a,
            b,
            flags_a=flags_a,
            flags_b=flags_b,
            model=model,
            workload=workload,
            time_unit=time_unit,
            column=column,
            concurrency=clients_in(concurrency),
            rules=rules,
            margin=margin,
            budget=budget,
            quick=quick,
            profile=profile,
            trust=trust,
            report=report_file,
            price=price,
            label=label,
            bisect=bisect and "wrong" not in failing,
        )
    except (PaddockError, OSError) as error:
        if not bisect:
            raise
        # Any other code would mark the commit as bad.
        print(printable(str(error)), file=sys.stderr)
        raise typer.Exit(SKIP if isinstance(error, Unbuildable) else ABORT) from None
    if json:
        print_json(result)
    else:
        print_comparison(result, price)
    may_be_slower = result.verdict == "unclear" and not (result.score and result.score.low > -margin)
    is_unknown = bisect and "wrong" not in failing and (may_be_slower or result.verdict == "wrong")
    raise typer.Exit(FAILED if result.verdict in failing else SKIP if is_unknown else 0)


@app.command("report")
def report_(
    name: Annotated[str, typer.Argument(metavar="ID", help="A comparison, a trial, or a patch that has a verdict.")],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A .md or an .html. Default: stdout.")] = None,
    price: Price = None,
    json: Json = False,
) -> None:
    """Write a report: Markdown for a pull request, or one HTML file."""
    from paddock.domain.comparison.report import markdown
    from paddock.services.trials.keeping import find_comparison
    from paddock.web.report import check_report, write_report

    check_report(file, price)
    result = find_comparison(open_platform(create=False), name)
    if file:
        write_report(result, file, price)
    report(json, result, f"The report is in {file}." if file else markdown(result, price))


@app.command()
def serve(
    side: Annotated[str | None, typer.Argument(metavar="[SIDE]", help="A release, a checkout or a patch.")] = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME", help="Serve its leader instead.")] = None,
    flags: Flags = None,
    model: Model = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. 0 takes a free one.")] = 8000,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print its image and its command.")] = False,
    trust: Trust = False,
    json: Json = False,
) -> None:
    """Serve a side, or a campaign's leader, with OpenAI's API."""
    from paddock.services.comparing import serving
    from paddock.services.contest.campaigns import choose_campaign

    if (side is None) == (campaign is None) or (campaign and (flags or model)):
        raise typer.BadParameter("Give a SIDE, with --flags and --model if you like, or --campaign alone.")
    if side is None:
        what = serving.leader_of(platform := open_platform(create=False), choose_campaign(platform, campaign))
    else:
        what = serving.servable_side(open_platform(), side, flags or "", model, demo.CAMPAIGN, trust=trust)

    def show(recipe: "Recipe") -> None:
        served = f'{recipe.name} is served at {recipe.url}, as the model "{recipe.model_name}". Ctrl-C ends it.'
        lines = [f"image    {recipe.image}", f"torch    {recipe.torch}", f"command  {recipe.command}"]
        report(json, recipe, *[served] * bool(recipe.url), *lines)
        sys.stdout.flush()

    if dry_run:
        show(what.recipe)
        return
    logging.getLogger("paddock").info("Whatever this home would time on the same device waits until this ends")
    with suppress(KeyboardInterrupt):
        serving.serve(what, port, show)


def print_comparison(result: "Comparison", price: float | None = None) -> None:
    from paddock.domain.comparison import report as tables

    say(*[f"{result.sent}.", ""] * bool(result.sent))
    if failed := [row for row in tables.audit(result).rows if row[1] != "passed"]:
        say(*(f"{outcome}: {name}" + f": {detail}" * bool(detail) for name, outcome, detail in failed), "")
    for section in (tables.levels(result), tables.cost(result, price)):
        if section.rows:
            say(section.title)
            print_table(section.columns, section.rows)
            say("")
    print_kept(result)
    say("", *(f"Note: {note}." for note in result.notes), f"{result.verdict}: {result.reason}")


def print_kept(result: "Comparison") -> None:
    from paddock.domain.comparison.report import operators

    if profile := result.profile:
        say((section := operators(result)).title)
        print_table(section.columns, section.rows)
        say("", f"A's trace, for Perfetto: {profile.a_trace}", f"B's trace, for Perfetto: {profile.b_trace}")
    say(*(f"{label}'s log: {side.log}" for label, side in (("A", result.a), ("B", result.b)) if side.log))
    say(f"It is kept as {result.id}. `paddock report {result.id} FILE.html` writes its report.")
