"""Hotkeys and payments, for campaigns that take signed patches."""

from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.options import Encoding, Json
from paddock.cli.output import report

app = typer.Typer()
payments = typer.Typer(help="The operator's records of fees paid.", no_args_is_help=True)
app.add_typer(payments, name="payments")

File = Annotated[Path, typer.Argument(metavar="FILE")]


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
    from paddock.services.platform import Platform

    found = read_payments_file(file, encoding)
    new = import_payments(Platform(), found)
    report(
        json,
        {"imported": new, "skipped": len(found) - new},
        f"Imported {new} payment{'s' * (new != 1)}, and skipped {len(found) - new} known already.",
    )
