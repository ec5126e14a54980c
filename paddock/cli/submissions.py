"""A submitter's commands."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from paddock.cli.backend import backend
from paddock.cli.comparing import print_kept
from paddock.cli.models import ask_for
from paddock.cli.options import CampaignName, Column, Flags, Id, Json, Profile, TimeUnit, Workload, login
from paddock.cli.output import print_json, print_table, report, say
from paddock.domain.errors import NotFound
from paddock.domain.traffic.formats import given_workload

if TYPE_CHECKING:
    from paddock.cli.local_backend import LocalBackend
    from paddock.cli.remote_backend import RemoteBackend
    from paddock.domain.arena.rows import ModelRecord
    from paddock.domain.contest.status import PatchStatus, Submitted
    from paddock.services.contest.submissions import Received
    from paddock.services.platform import Platform
    from paddock.web.schemas import Entered

app = typer.Typer()

PatchFile = Annotated[
    Path | None, typer.Argument(metavar="[PATCH]", help="From git diff, git format-patch or diff -u.")
]
Who = Annotated[str | None, typer.Option("--as", metavar="WHO", help="Default: your key's name, hotkey or login.")]
KeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="An sr25519 hotkey to sign a patch with.")]
PaymentTx = Annotated[str | None, typer.Option(metavar="TX", help="The fee's payment: its hash, or BLOCK-INDEX.")]


@app.command()
def check(patch: PatchFile = None, campaign: CampaignName = None, flags: Flags = None, json: Json = False) -> None:
    """Run the gates on a patch, settings or both, and store nothing."""
    from paddock.cli.contest_text import gate_lines

    received = read_entry(patch, flags)
    gates = backend().check_entry(campaign, received)
    report(json, gates, *gate_lines(received.name, gates))
    raise typer.Exit(0 if gates.ok else 1)


@app.command("try")
def try_(
    patch: PatchFile = None,
    campaign: CampaignName = None,
    flags: Flags = None,
    workload: Workload = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    profile: Profile = False,
    json: Json = False,
) -> None:
    """Gate, time and judge a patch, settings or both on this machine, unranked."""
    from paddock.services.trials.trial import try_patch

    received, place = read_entry(patch, flags), backend()
    # A profile's traces need a home to stay in.
    with _host(lasting=profile) as host:
        kit, given = place.kit(campaign), given_workload(workload, time_unit, column)
        result = try_patch(host, kit, received, login(), given, profile)
    _print_status(result, json)
    if result.comparison and host.home.root.exists() and not json:
        say("")
        print_kept(result.comparison)
    raise typer.Exit(0 if result.status == "scored" else 1)


@app.command()
def submit(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A patch, or a model's YAML or JSON.")] = None,
    campaign: CampaignName = None,
    flags: Flags = None,
    arena: Annotated[str | None, typer.Option(metavar="NAME", help="For a model. Default: default.")] = None,
    who: Who = None,
    key: KeyFile = None,
    payment_tx: PaymentTx = None,
    commit_block: Annotated[int | None, typer.Option(metavar="N", help="The block of a commitment on a chain.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 unless it is scored or deployed.")] = False,
    json: Json = False,
) -> None:
    """Enter a patch, settings or both in a campaign, or a model in an arena."""
    from paddock.adapters.hotkeys import load_hotkey
    from paddock.domain.contest.commitment import commit
    from paddock.services.arena.submissions import read_file

    if campaign is not None and arena is not None:
        raise typer.BadParameter("Give --campaign or --arena, not both.")
    if key is None and (payment_tx is not None or commit_block is not None):
        raise typer.BadParameter("--payment-tx and --commit-block are part of a signed commitment. Give --key too.")
    entry: Entered | Submitted
    if arena is not None or (campaign is None and file and file.suffix.lower() in (".yaml", ".yml", ".json")):
        if key is not None:
            raise typer.BadParameter("--key signs patches, and not models.")
        if file is None or flags is not None:
            raise typer.BadParameter("A model is a FILE, and takes no --flags.")
        spec, place = read_file(file), backend(create=True)
        entry = place.submit_model("default" if arena is None else arena, spec, submitter=who)
    else:
        received, place = read_entry(file, flags), backend()
        chosen = place.campaign(campaign)
        signed = commit(load_hotkey(key), chosen, received.patch_hash, commit_block, payment_tx) if key else None
        entry = place.submit_entry(chosen.name, received, who, signed)
    if wait:
        wait_for(place, entry.id, json)
    report(
        json,
        entry,
        f"Submitted as {entry.id}." if entry.new else f"You sent these bytes before, as {entry.id}: {entry.status}.",
        f"Follow it with `paddock status {entry.id}`. {place.who_works} does the work.",
    )


@app.command()
def status(
    submission_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    json: Json = False,
    who: Annotated[str | None, typer.Option("--as", metavar="WHO", help="List another's submissions.")] = None,
) -> None:
    """Show a submission's stages and evidence, with times in UTC. With no ID, list your own."""
    if submission_id is not None:
        return _print_status(backend().status(submission_id), json)
    if (found := list(backend().own_submissions(who))) and not json:
        rows = [[each.id, each.name, each.status, each.stage, f"{each.committed_at:%Y-%m-%d %H:%M}"] for each in found]
        return print_table(["id", "name", "status", "last stage", "sent (UTC)"], rows)
    return report(json, found, "You have submitted nothing yet.")


@app.command()
def verify(
    submission_id: Id,
    seal: Annotated[str | None, typer.Option(metavar="HASH", help="A seal that you noted from its status.")] = None,
    json: Json = False,
) -> None:
    """Work a patch's verdict out again from its stored evidence."""
    from paddock.cli.contest_text import print_verification

    (print_json if json else print_verification)(result := backend().verify(submission_id, seal))
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def cancel(submission_id: Id, json: Json = False) -> None:
    """Withdraw a submission."""
    ask_for("cancel", submission_id, None, json)


def wait_for(place: "LocalBackend | RemoteBackend", submission_id: str, json: bool) -> NoReturn:
    place.wait(submission_id)
    _print_status(result := place.status(submission_id), json)
    raise typer.Exit(0 if result.status in ("scored", "deployed") else 1)


def read_entry(patch: Path | None, flags: str | None) -> "Received":
    from paddock.services.contest.submissions import receive_file, with_settings

    if patch is None and flags is None:
        raise typer.BadParameter("Give a file, or --flags where the campaign takes settings.")
    return with_settings(receive_file(patch) if patch else None, flags)


@contextmanager
def _host(*, lasting: bool) -> Iterator["Platform"]:
    """A trial runs on this machine: in its home if it has one or needs one, and else in a temporary one."""
    from paddock.adapters.home import Home
    from paddock.services.platform import Platform

    with ExitStack() as stack:
        try:
            host = Platform(create=lasting)
        except NotFound:
            host = Platform(Home.from_environment(stack.enter_context(TemporaryDirectory(prefix="paddock-host-"))))
        yield host


def _print_status(result: "PatchStatus | ModelRecord", json: bool) -> None:
    from paddock.cli import contest_text
    from paddock.domain.contest.status import PatchStatus

    if json:
        print_json(result)
    elif isinstance(result, PatchStatus):
        contest_text.print_status(result)
    else:
        from paddock.cli import arena_text

        arena_text.print_status(result)
