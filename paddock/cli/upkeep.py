"""Commands that look after a home."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paddock.cli.backend import open_platform
from paddock.cli.options import Json
from paddock.cli.output import report

if TYPE_CHECKING:
    from paddock.services.upkeep.backups import Backup

app = typer.Typer()


@app.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new one.")], json: Json = False) -> None:
    """Copy the home, also while it is in use or read-only."""
    from paddock.adapters.home import Home
    from paddock.services.upkeep.backups import back_up

    _report_copy("Backed up", back_up(Home.from_environment(), folder), folder, json)


@app.command()
def restore(folder: Annotated[Path, typer.Argument(help="One that `backup` made.")], json: Json = False) -> None:
    """Check a backup, and make a new home of it, in a folder or in shared stores."""
    from paddock.adapters.home import Home
    from paddock.services.upkeep import backups

    shared = (home := Home.from_environment()).settings().ledger
    _report_copy("Restored", backups.restore(folder, home), shared.url if shared else home.root, json)


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")] = False, json: Json = False
) -> None:
    """Delete the objects, images and parts of the cache that nothing needs."""
    from paddock.services.upkeep.garbage import collect

    freed = collect(open_platform(create=False), dry_run=dry_run)
    counts = (f"{name.replace('_', ' ')}: {count}" for name, count in freed if name != "size_bytes")
    amount = f"{freed.size_bytes / 1e6:.1f} MB ({', '.join(counts)})"
    report(json, {"dry_run": dry_run, **freed.model_dump()}, f"{'Would free' if dry_run else 'Freed'} {amount}.")


def _report_copy(verb: str, made: "Backup", folder: Path | str, json: bool) -> None:
    from paddock.services.upkeep.backups import damaged_in

    for name in (damaged := damaged_in(made)):
        logging.getLogger("paddock").warning("Warning: %s was already damaged in the home that was backed up", name)
    counts = {"files": len(made.files), "size_bytes": made.size_bytes, "damaged": damaged}
    size = f"{len(made.files)} files, {made.size_bytes / 1e6:.1f} MB"
    said = f"{verb} the home as of {made.made_at:%Y-%m-%d %H:%M} UTC to {folder}: {size}."
    report(json, {"folder": folder, "made_at": made.made_at, **counts}, said)
