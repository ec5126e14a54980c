"""`paddock arena`."""

from pathlib import Path
from typing import Annotated

import typer

from paddock import demo
from paddock.cli.backend import open_platform
from paddock.cli.options import Json, NewName
from paddock.cli.output import print_json, print_table, report

app = typer.Typer(help="Open and list arenas.", no_args_is_help=True)


@app.command()
def create(
    file: Annotated[str, typer.Argument(metavar="FILE|demo", help="TOML settings, or the bundled ones.")],
    name: NewName = None,
    json: Json = False,
) -> None:
    """Open an arena, and fetch the models that it names."""
    from paddock.services.arena.arenas import create_arena, read_settings
    from paddock.services.exclusive_use import between_measurements
    from paddock.services.warehouse.query import ensure_catalog

    settings, pools = read_settings(demo.ARENA if file == "demo" else Path(file), name)
    with between_measurements(platform := open_platform()):
        arena = create_arena(platform, settings, pools)
    ensure_catalog(platform)
    report(
        json,
        arena.model_dump(include={"name", "settings", "created_at"}),
        f"The arena {arena.name} is open. Enter a model with `paddock submit FILE --arena {arena.name}`.",
    )


@app.command("list")
def list_(json: Json = False) -> None:
    """List the arenas. --json includes their settings."""
    from paddock.services.arena.arenas import list_arenas

    found = list_arenas(open_platform(create=False))
    if json:
        print_json([arena.model_dump(include={"name", "settings", "created_at"}) for arena in found])
    else:
        rows = [[a.name, a.settings.reward_model.repo, a.settings.judge and a.settings.judge.repo] for a in found]
        print_table(["name", "reward model", "judge"], rows)
