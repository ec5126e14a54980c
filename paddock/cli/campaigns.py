"""`paddock campaign`."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from paddock import demo
from paddock.cli.backend import allow_remote, backend, open_platform
from paddock.cli.options import Column, Json, NewName, TimeUnit, Workload
from paddock.cli.output import print_json, print_table, report
from paddock.domain.traffic.formats import given_workload

if TYPE_CHECKING:
    from paddock.domain.contest.records import Campaign

app = typer.Typer(help="Calibrate, open, show and close campaigns, and get their source.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.callback()
def _where(context: typer.Context) -> None:
    allow_remote(context, "list", "show", "source")


@app.command()
def create(
    file: Annotated[str, typer.Argument(metavar="FILE|demo", help="A TOML manifest, or the bundled one.")],
    workload: Workload = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    name: NewName = None,
    json: Json = False,
) -> None:
    """Build a campaign's baseline, see that it answers, and open the campaign."""
    from paddock.services.contest.campaigns import read_manifest
    from paddock.services.trials.opening import open_if_it_answers
    from paddock.services.warehouse.query import ensure_catalog

    manifest, pool = read_manifest(
        demo.CAMPAIGN if file == "demo" else Path(file), given_workload(workload, time_unit, column), name
    )
    campaign = open_if_it_answers(platform := open_platform(), manifest, pool)
    ensure_catalog(platform)
    _print_opened(campaign, json)


@app.command()
def promote(
    won: Name,
    name: Annotated[str, typer.Argument(metavar="NEW_NAME")],
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="A manifest. Default: the same rules.")] = None,
    workload: Workload = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Open a new campaign whose baseline is this one's leader."""
    from paddock.services.contest.campaigns import choose_campaign, read_manifest, same_rules
    from paddock.services.contest.promotion import on_winner
    from paddock.services.trials.opening import open_if_it_answers

    old = choose_campaign(platform := open_platform(create=False), won)
    given = given_workload(workload, time_unit, column)
    manifest, pool = read_manifest(rules, given, name) if rules else same_rules(platform, old, name, given)
    _print_opened(open_if_it_answers(platform, on_winner(platform, old, manifest), pool), json)


@app.command()
def calibrate(
    target: Annotated[str, typer.Argument(metavar="NAME|FILE|demo", help="A campaign, or a manifest.")] = "demo",
    workload: Workload = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    gain: Annotated[float, typer.Option(min=0.001, max=0.5, help="The share of time saved that must be found.")] = 0.05,
    budget: Annotated[float, typer.Option(min=0.1, metavar="MINUTES", help="The most that a seat may take.")] = 30,
    launches: Annotated[int, typer.Option(min=2, max=1000, metavar="N", help="Of the baseline against itself.")] = 6,
    variant: Annotated[
        list[Path] | None, typer.Option(metavar="PATCH", help="An honest patch. Default on a CPU: two bundled ones.")
    ] = None,
    json: Json = False,
) -> None:
    """Say what a gain costs to find on this machine. Exits 1 if that is beyond the budget."""
    from paddock.cli.calibration_text import print_calibration
    from paddock.domain.contest.calibration import Aim
    from paddock.domain.workload import Pool
    from paddock.services.contest.campaigns import list_campaigns, read_manifest
    from paddock.services.contest.pools import read_pool
    from paddock.services.contest.submissions import receive_file
    from paddock.services.trials.calibration import calibrate_campaign

    if math.isnan(gain + budget):
        raise typer.BadParameter("--gain and --budget must be numbers.")
    given = given_workload(workload, time_unit, column)
    variants, platform = [receive_file(file) for file in variant or ()], open_platform()
    if manifest := next((each.manifest for each in list_campaigns(platform) if each.name == target), None):
        pool = read_pool(given, manifest) if given else platform.objects.load(Pool, manifest.workload.sha256)
    else:
        manifest, pool = read_manifest(demo.CAMPAIGN if target == "demo" else Path(target), given)
    if not variants and not platform.site.has_gpus:
        variants = [receive_file(file) for file in demo.HONEST_VARIANTS]
    elif not variants:
        logging.getLogger("paddock").warning("On a GPU, logit-gap bars need honest patches as --variant")
    result = calibrate_campaign(platform, manifest, pool, variants, Aim(gain, budget), launches)
    (print_json if json else print_calibration)(result)
    raise typer.Exit(1 if result.too_noisy else 0)


@app.command()
def show(name: Name, json: Json = False) -> None:
    """Show a campaign's rounds, their seeds, and who led when."""
    from paddock.cli.contest_text import print_campaign

    campaign = (place := backend()).campaign(name)
    rounds = list(place.rounds(name))[::-1]
    if json:
        print_json({**dict(campaign), "rounds": rounds})
    else:
        print_campaign(campaign, rounds)


@app.command("list")
def list_(json: Json = False) -> None:
    """List the campaigns. --json includes their rules."""
    found = list(backend().campaigns())
    if json:
        print_json(found)
    else:
        columns = ["name", "status", "leader_id", "manifest_hash"]
        print_table(columns, [[getattr(campaign, column) for column in columns] for campaign in found])


@app.command()
def close(name: Name, json: Json = False) -> None:
    """Take no more patches. Those sent already are still judged."""
    from paddock.services.contest.campaigns import close_campaign

    campaign = close_campaign(open_platform(create=False), name)
    report(json, _described(campaign), f"The campaign {campaign.name} is closed.")


@app.command()
def source(name: Name, folder: Annotated[Path, typer.Argument(metavar="DIR")], json: Json = False) -> None:
    """Make a git checkout of the baseline, to write a patch in."""
    from paddock.adapters.home import Home
    from paddock.services.contest.bundles import check_out_source

    check_out_source(Home.from_environment().cache, backend().kit(name), folder)
    report(
        json,
        {"name": name, "path": folder.resolve()},
        f"The baseline of {name} is in {folder}. Edit it, then: git add -A && git diff --cached > my.patch",
    )


def _print_opened(campaign: "Campaign", json: bool) -> None:
    report(
        json,
        _described(campaign),
        f"The campaign {campaign.name} is open, with the manifest hash {campaign.manifest_hash}.",
        *campaign.manifest.meaning,
        f"Get its source with `paddock campaign source {campaign.name} DIR`.",
    )


def _described(campaign: "Campaign") -> dict[str, Any]:
    from paddock.adapters.clock import now

    return {**campaign.model_dump(), "status": "open" if campaign.is_open(now()) else "closed"}
