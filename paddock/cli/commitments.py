"""Sealed entries, and the hotkeys and payments of campaigns that take signed patches."""

import os
import secrets
import shlex
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.backend import backend, open_platform
from paddock.cli.options import CampaignName, Encoding, Flags, Id, Json
from paddock.cli.output import report
from paddock.cli.submissions import KeyFile, PatchFile, PaymentTx, Who, read_entry, wait_for
from paddock.domain.errors import Refused

app = typer.Typer()
payments = typer.Typer(help="The operator's records of fees paid.", no_args_is_help=True)
app.add_typer(payments, name="payments")

File = Annotated[Path, typer.Argument(metavar="FILE")]


@app.command()
def commit(
    patch: PatchFile = None,
    campaign: CampaignName = None,
    flags: Flags = None,
    fetch_from: Annotated[str | None, typer.Option(metavar="URL", help="Where you will put the file.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="The file to reveal later. Default: PATCH.reveal.")
    ] = None,
    who: Who = None,
    key: KeyFile = None,
    payment_tx: PaymentTx = None,
    json: Json = False,
) -> None:
    """Take a place in a campaign with a hash alone, and reveal the patch later."""
    from paddock.adapters.hotkeys import load_hotkey
    from paddock.domain.contest import commitment, sealing
    from paddock.domain.names import submitter_name
    from paddock.services.contest.reveals import rules_of

    if key is None and payment_tx is not None:
        raise typer.BadParameter("--payment-tx is part of a signed commitment. Give --key too.")
    received, place, hotkey = read_entry(patch, flags), backend(), load_hotkey(key) if key else None
    if not received.data:
        raise Refused(f"{received.name} is {'over the limit of 5 MB' if received.size else 'empty'}.")
    rules_of(chosen := place.campaign(campaign))
    author = hotkey.address if hotkey else submitter_name(place.own_name() if who is None else who)
    file = file or Path(f"{patch or 'settings'}.reveal")
    digest = sealing.sealed_hash(chosen.name, author, _salted(file, received.data))
    signed = commitment.commit(hotkey, chosen, digest, payment_tx=payment_tx, sealed=True) if hotkey else None
    entry = place.commit_sealed(chosen.name, digest, url=fetch_from, commitment=signed, submitter=who)
    how = f"run `paddock reveal {entry.id} {shlex.quote(str(file))}`"
    next_steps = (
        f"By {entry.reveal_by:%Y-%m-%d %H:%M} UTC, {f'put {file} at its URL, or ' if fetch_from else ''}{how}.",
        f"Keep {file} as it is, since no other file has that hash.",
    )
    is_sealed = entry.status == "pending" and not entry.patch_hash
    report(
        json,
        {**entry.model_dump(mode="json"), "file": file.resolve()},
        f"Committed as {entry.id}." if entry.new else f"You committed this before, as {entry.id}: {entry.status}.",
        *(next_steps if is_sealed else ["For a new entry, name another file with --file."]),
    )


@app.command()
def reveal(
    submission_id: Id,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The one that `paddock commit` wrote.")],
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 unless it is scored.")] = False,
    json: Json = False,
) -> None:
    """Reveal a sealed entry. A file with another hash rejects it."""
    from paddock.adapters.files import read_given
    from paddock.domain.contest.sealing import MAX_REVEAL_BYTES

    entry = (place := backend()).reveal(submission_id, read_given(file, MAX_REVEAL_BYTES))
    if wait:
        wait_for(place, entry.id, json)
    follow = f"{entry.id} is revealed. Follow it with `paddock status {entry.id}`. {place.who_works} does the work."
    report(json, entry, f"{entry.id} is {entry.status}: {entry.reason}" if entry.reason else follow)
    raise typer.Exit(1 if entry.reason else 0)


@app.command()
def hotkey(file: File, json: Json = False) -> None:
    """Show a hotkey's address. Makes the key, if FILE does not exist."""
    from paddock.adapters.hotkeys import create_hotkey, load_hotkey

    is_new = not file.exists()
    key = create_hotkey(file) if is_new else load_hotkey(file)
    report(
        json,
        {"hotkey": key.address, "path": file.resolve(), "new": is_new},
        f"Made the hotkey {key.address}. Keep {file} secret." if is_new else key.address,
    )


@payments.command("import")
def import_(file: File, encoding: Encoding = None, json: Json = False) -> None:
    """Import a table with the columns block, amount, hotkey, and tx or index."""
    from paddock.services.contest.commitments import import_payments, read_payments_file

    found = read_payments_file(file, encoding)
    new = import_payments(open_platform(), found)
    report(
        json,
        {"imported": new, "skipped": len(found) - new},
        f"Imported {new} payment{'s' * (new != 1)}, and skipped {len(found) - new} known already.",
    )


def _salted(file: Path, patch: bytes) -> bytes:
    """Writes the file before anything is committed. One that exists is never replaced, as an entry may need it."""
    from paddock.adapters.files import read_given
    from paddock.domain.contest.sealing import MAX_REVEAL_BYTES, SALT_LINE, reveal_file

    if not file.exists():
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as new:
            new.write(reveal_file(patch, secrets.token_hex(16)))
    kept = read_given(file, MAX_REVEAL_BYTES)
    if not (salt := SALT_LINE.match(kept)) or kept[salt.end() :] != patch:
        raise Refused(f"{file} exists, and holds something else. Name another file with --file.")
    return kept
