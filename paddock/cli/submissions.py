"""A submitter's commands."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paddock.cli.options import CampaignName, Json
from paddock.cli.output import print_json, say

if TYPE_CHECKING:
    from services.contest.standings import PatchStatus

app = typer.Typer()

PatchFile = Annotated[Path, typer.Argument(metavar="PATCH", help="From git diff, git format-patch or diff -u.")]
Id = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
def check(patch: PatchFile, campaign: CampaignName = None, json: Json = False) -> None:
    """Run the gates on a patch, and store nothing."""
    from services.contest.campaigns import choose_campaign
    from services.contest.gates import check_patch
    from services.contest.submissions import receive_file
    from services.platform import Platform

    received, platform = receive_file(patch), Platform(create=False)
    report = check_patch(platform, choose_campaign(platform, campaign), received)
    if json:
        print_json(report)
    else:
        from paddock.cli.contest_text import print_report

        print_report(received.name, report)
    raise typer.Exit(0 if report.ok else 1)


@app.command("try")
def try_(patch: PatchFile, campaign: CampaignName = None, json: Json = False) -> None:
    """Gate, time and judge a patch here, unranked."""
    from services.contest.campaigns import choose_campaign
    from services.contest.submissions import receive_file
    from services.contest.trial import try_patch
    from services.platform import Platform

    received, platform = receive_file(patch), Platform(create=False)
    result = try_patch(platform, choose_campaign(platform, campaign), received, _user())
    _print_status(result, json)
    raise typer.Exit(0 if result.status == "scored" else 1)


@app.command()
def submit(
    patch: PatchFile,
    campaign: CampaignName = None,
    submitter: Annotated[str | None, typer.Option("--as", metavar="WHO", help="Default: your login.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the verdict. Exit 1 unless it is scored.")] = False,
    json: Json = False,
) -> None:
    """Enter a patch in a campaign."""
    from paddock.cli.waiting import await_verdict
    from services.contest import submissions
    from services.contest.campaigns import choose_campaign
    from services.contest.standings import patch_status
    from services.platform import Platform

    received, platform = submissions.receive_file(patch), Platform(create=False)
    name = choose_campaign(platform, campaign).name
    entry, is_new = submissions.submit(platform, received, name, _user() if submitter is None else submitter)
    if wait:
        await_verdict(platform, entry.id)
        _print_status(result := patch_status(platform, entry.id), json)
        raise typer.Exit(0 if result.status == "scored" else 1)
    if json:
        print_json({"id": entry.id, "new": is_new, "status": entry.status, "patch_hash": entry.patch_hash})
    else:
        say(f"Submitted as {entry.id}." if is_new else f"You sent these bytes before, as {entry.id}: {entry.status}.")
        say(f"Follow it with `paddock status {entry.id}`. `paddock up` or `paddock run` does the work.")


@app.command()
def status(submission_id: Id, json: Json = False) -> None:
    """Show a submission's stages and evidence. Times are in UTC."""
    from services.contest.standings import patch_status
    from services.platform import Platform

    _print_status(patch_status(Platform(create=False), submission_id), json)


@app.command()
def cancel(submission_id: Id, json: Json = False) -> None:
    """Withdraw a submission."""
    from services.contest import submissions
    from services.platform import Platform

    patch = submissions.cancel(Platform(create=False), submission_id)
    if json:
        print_json({"id": patch.id, "status": patch.status})
    else:
        say(f"{patch.id} is cancelled.")


def _print_status(result: "PatchStatus", json: bool) -> None:
    from paddock.cli.contest_text import print_status

    (print_json if json else print_status)(result)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "anonymous"
