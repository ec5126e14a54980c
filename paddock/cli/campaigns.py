"""`paddock campaign`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from paddock import demo
from paddock.cli.options import Json, NewName, Workload
from paddock.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from domain.contest.records import Campaign

app = typer.Typer(help="Open, list and close campaigns, and get their source.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def create(
    file: Annotated[str, typer.Argument(metavar="FILE|demo", help="A TOML manifest, or the bundled one.")],
    workload: Workload = None,
    name: NewName = None,
    json: Json = False,
) -> None:
    """Open a campaign. The first one builds the baseline."""
    from services.contest.campaigns import open_campaign, read_manifest
    from services.platform import Platform
    from services.quiet import between_measurements
    from services.warehouse.query import ensure_catalog

    manifest, pool = read_manifest(demo.CAMPAIGN if file == "demo" else Path(file), workload, name)
    with between_measurements(platform := Platform()):
        campaign = open_campaign(platform, manifest, pool)
    ensure_catalog(platform)
    if json:
        print_json(_described(campaign))
    else:
        say(f"The campaign {campaign.name} is open, with the manifest hash {campaign.manifest_hash}.")
        say(f"Get its source with `paddock campaign source {campaign.name} DIR`.")


@app.command("list")
def list_(json: Json = False) -> None:
    """List the campaigns. --json includes their rules."""
    from services.contest.campaigns import list_campaigns
    from services.platform import Platform

    found = [_described(campaign) for campaign in list_campaigns(Platform(create=False))]
    if json:
        print_json(found)
    else:
        columns = ["name", "status", "leader_id", "manifest_hash"]
        print_table(columns, [[campaign[column] for column in columns] for campaign in found])


@app.command()
def close(name: Name, json: Json = False) -> None:
    """Take no more patches. Those sent already are still judged."""
    from services.contest.campaigns import close_campaign
    from services.platform import Platform

    campaign = close_campaign(Platform(create=False), name)
    if json:
        print_json(_described(campaign))
    else:
        say(f"The campaign {campaign.name} is closed.")


@app.command()
def source(name: Name, folder: Annotated[Path, typer.Argument(metavar="DIR")], json: Json = False) -> None:
    """Make a git checkout of the baseline, to write a patch in."""
    from services.contest.campaigns import check_out_source
    from services.platform import Platform

    check_out_source(Platform(create=False), name, folder)
    if json:
        print_json({"name": name, "path": folder.resolve()})
    else:
        say(f"The baseline of {name} is in {folder}. Edit it, then: git add -A && git diff --cached > my.patch")


def _described(campaign: "Campaign") -> dict[str, Any]:
    from resources.clock import now

    return {**campaign.model_dump(), "status": "open" if campaign.is_open(now()) else "closed"}
