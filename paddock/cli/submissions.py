"""A submitter's commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from paddock.cli.options import CampaignName, Id, Json, Workload, login
from paddock.cli.output import print_json, say

if TYPE_CHECKING:
    from services.contest.standings import PatchStatus

app = typer.Typer()

PatchFile = Annotated[Path, typer.Argument(metavar="PATCH", help="From git diff, git format-patch or diff -u.")]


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
def try_(patch: PatchFile, campaign: CampaignName = None, workload: Workload = None, json: Json = False) -> None:
    """Gate, time and judge a patch here, unranked."""
    from services.contest.campaigns import choose_campaign
    from services.contest.submissions import receive_file
    from services.contest.trial import try_patch
    from services.platform import Platform

    received, platform = receive_file(patch), Platform(create=False)
    result = try_patch(platform, choose_campaign(platform, campaign), received, login(), workload)
    _print_status(result, json)
    raise typer.Exit(0 if result.status == "scored" else 1)


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A patch, or a model's YAML or JSON.")],
    campaign: CampaignName = None,
    arena: Annotated[str | None, typer.Option(metavar="NAME", help="For a model. Default: default.")] = None,
    submitter: Annotated[
        str | None, typer.Option("--as", metavar="WHO", help="Default: the hotkey, or your login.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="An sr25519 hotkey to sign a patch with.")] = None,
    payment_tx: Annotated[str | None, typer.Option(metavar="TX", help="The payment of the campaign's fee.")] = None,
    commit_block: Annotated[int | None, typer.Option(metavar="N", help="The block of a commitment on a chain.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 unless it is scored or deployed.")] = False,
    json: Json = False,
) -> None:
    """Enter a patch in a campaign, or a model in an arena."""
    from services.platform import Platform

    if campaign is not None and arena is not None:
        raise typer.BadParameter("Give --campaign or --arena, not both.")
    if key is None and (payment_tx is not None or commit_block is not None):
        raise typer.BadParameter("--payment-tx and --commit-block are part of a signed commitment. Give --key too.")
    if arena is not None or (campaign is None and file.suffix.lower() in (".yaml", ".yml", ".json")):
        if key is not None:
            raise typer.BadParameter("--key signs patches, and not models.")
        entry = _submit_model(file, "default" if arena is None else arena, login() if submitter is None else submitter)
    else:
        entry = _submit_patch(file, campaign, submitter, key, commit_block, payment_tx)
    if wait:
        from paddock.cli.waiting import await_verdict

        await_verdict(Platform(), entry["id"])
        raise typer.Exit(0 if _show(entry["id"], json) in ("scored", "deployed") else 1)
    if json:
        print_json(entry)
    else:
        again = f"You sent these bytes before, as {entry['id']}: {entry['status']}."
        say(f"Submitted as {entry['id']}." if entry["new"] else again)
        say(f"Follow it with `paddock status {entry['id']}`. `paddock up` or `paddock run` does the work.")


@app.command()
def status(submission_id: Id, json: Json = False) -> None:
    """Show a submission's stages and evidence, with times in UTC."""
    _show(submission_id, json)


@app.command()
def verify(
    submission_id: Id,
    seal: Annotated[str | None, typer.Option(metavar="HASH", help="A seal that you noted from its status.")] = None,
    json: Json = False,
) -> None:
    """Work a patch's verdict out again from its stored evidence."""
    from paddock.cli.contest_text import print_verification
    from services.contest.verification import verify as verify_patch
    from services.platform import Platform

    (print_json if json else print_verification)(result := verify_patch(Platform(create=False), submission_id, seal))
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def cancel(submission_id: Id, json: Json = False) -> None:
    """Withdraw a submission."""
    from paddock.cli.models import change_status
    from services.contest import submissions
    from services.platform import Platform
    from services.tracks import track_of

    if track_of(platform := Platform(create=False), submission_id) == "arena":
        change_status(submission_id, "cancelled", "It was withdrawn.", json)
        return
    patch = submissions.cancel(platform, submission_id)
    if json:
        print_json(patch.model_dump(include={"id", "status", "reason"}))
    else:
        say(f"{patch.id} is cancelled.")


def _submit_patch(
    file: Path, name: str | None, submitter: str | None, key: Path | None, block: int | None, payment_tx: str | None
) -> dict[str, Any]:
    from domain.contest.commitment import commit
    from resources.hotkeys import load_hotkey
    from services.contest import submissions
    from services.contest.campaigns import choose_campaign
    from services.platform import Platform

    received, platform = submissions.receive_file(file), Platform(create=False)
    campaign = choose_campaign(platform, name)
    commitment = commit(load_hotkey(key), campaign, received.patch_hash, block, payment_tx) if key else None
    if submitter is None:
        submitter = commitment.hotkey if commitment else login()
    patch, is_new = submissions.submit(platform, received, campaign.name, submitter, commitment)
    shown = {"id", "campaign", "status", "patch_hash", "hotkey", "commit_block", "payment_block", "payment_tx"}
    return {**patch.model_dump(include=shown), "new": is_new}


def _submit_model(file: Path, arena: str, submitter: str) -> dict[str, Any]:
    from services.arena.submissions import read_file, submit_model
    from services.platform import Platform

    spec = read_file(file)
    model = submit_model(Platform(), spec, arena, submitter, by_operator=True)
    return {**model.model_dump(include={"id", "arena", "status"}), "new": True}


def _show(submission_id: str, json: bool) -> str | None:
    """Returns its status."""
    from services.contest.standings import patch_status
    from services.platform import Platform
    from services.tracks import track_of

    if track_of(platform := Platform(create=False), submission_id) != "arena":
        _print_status(patch := patch_status(platform, submission_id), json)
        return patch.status
    from paddock.cli.arena_text import print_status
    from services.arena.standings import model_status

    (print_json if json else print_status)(model := model_status(platform, submission_id))
    return model.status


def _print_status(result: "PatchStatus", json: bool) -> None:
    from paddock.cli.contest_text import print_status

    (print_json if json else print_status)(result)
