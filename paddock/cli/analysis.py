"""An analyst's commands."""

import logging
import os
import shlex
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from paddock.cli.backend import backend
from paddock.cli.options import Csv, Json, one_form
from paddock.cli.output import print_csv, print_json_rows, print_table, report, say

if TYPE_CHECKING:
    from pydantic import BaseModel

app = typer.Typer()
leaderboard = typer.Typer(help="Show the current standings.", no_args_is_help=True)
app.add_typer(leaderboard, name="leaderboard")
warehouse = typer.Typer(help="The tables, for other tools.", no_args_is_help=True)
app.add_typer(warehouse, name="warehouse")

SHOWN_ROWS, SHOWN_PLACES = 1000, 100
Top = Annotated[
    int | None,
    typer.Option(min=1, max=10**9, metavar="N", help=f"Default: {SHOWN_PLACES} rows, or all with --csv and --json."),
]
Judge = Literal["people", "model"]


@leaderboard.command()
def contest(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: the newest campaign.")] = None,
    top: Top = None,
    csv: Csv = False,
    json: Json = False,
) -> None:
    """A campaign's patches: the leader, then the rest by score."""
    from paddock.cli.contest_text import print_leaderboard
    from paddock.domain.contest.leaderboard import ContestRow

    one_form(csv, json)
    place = backend()
    if name is None:
        name = next((campaign.name for campaign in reversed(list(place.campaigns()))), None)
    limit = top or (None if csv or json else SHOWN_PLACES)
    rows = [] if name is None else place.top_patches(name, limit and limit + 1)
    if csv or json:
        _print_models(ContestRow, rows[:limit], csv)
    else:
        print_leaderboard(rows[:limit], place.campaign(name).manifest.scoring.rule if rows else "")
        _say_if_cut(len(rows), limit)


@leaderboard.command()
def arena(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: the one with the latest vote.")] = None,
    judged_by: Annotated[Judge | None, typer.Option(help="Default: people, where any have voted.")] = None,
    top: Top = None,
    csv: Csv = False,
    json: Json = False,
    category: Annotated[str | None, typer.Option(metavar="TAG", help="Rate only the battles with this tag.")] = None,
) -> None:
    """An arena's models, by rating."""
    from paddock.cli.arena_text import print_leaderboard
    from paddock.domain.arena.rows import ArenaRow

    one_form(csv, json)
    place = backend()
    known = {each.name: each for each in reversed(list(place.arenas()))}
    name = max(known, key=lambda each: known[each].last_battle) if name is None else name
    limit = top or (None if csv or json else SHOWN_PLACES)
    every = place.top_models(name, limit and limit + 1, category)
    rows = [row for row in every if row.judged_by == (judged_by or every[0].judged_by)]
    if csv or json:
        _print_models(ArenaRow, rows[:limit], csv)
        return
    print_leaderboard(known[name], rows[:limit], category)
    _say_if_cut(len(rows), limit)
    if other := next((row.judged_by for row in every if not rows or row.judged_by != rows[0].judged_by), None):
        say(f"Other votes are rated apart. See them with --judged-by {other}.")


# A query may start with a comment, which looks like an option.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def sql(query: Annotated[str, typer.Argument(metavar="QUERY")], csv: Csv = False, json: Json = False) -> None:
    """Query the warehouse with DuckDB. It can change nothing."""
    from paddock.adapters.home import Home
    from paddock.services.platform import Platform
    from paddock.services.warehouse.query import is_behind, is_shared_copy, query_home

    one_form(csv, json)
    with query_home(home := Home.from_environment(), query) as result:
        if home.settings().s3 is None and not is_shared_copy(home) and is_behind(Platform(home)):
            logging.getLogger("paddock").info("The warehouse lacks the latest changes. `paddock run` or `up` adds them")
        columns, rows = result.columns, result.iter_rows()
        if csv or json:
            (print_csv if csv else print_json_rows)(columns, rows)
            return
        first = list(islice(rows, SHOWN_ROWS + 1))
    if columns == ["explain_key", "explain_value"]:
        say(*(plan for _, plan in first))
        return
    print_table(columns, first[:SHOWN_ROWS])
    if len(first) > SHOWN_ROWS:
        say("", f"These are the first {SHOWN_ROWS} rows. --csv and --json give all.")


@warehouse.command()
def sync(
    folder: Annotated[Path | None, typer.Argument(help="Keep a copy here, for whoever can open this folder.")] = None,
    json: Json = False,
) -> None:
    """Fetch what is new from S3, or copy the warehouse for analysts. It names the file for DuckDB to open."""
    from paddock.adapters.home import Home
    from paddock.services.warehouse.query import sync_warehouse

    # The folder's own mode decides who reads the copy.
    mask = os.umask(0o022)
    try:
        catalog, fetched = sync_warehouse(Home.from_environment(), folder)
    finally:
        os.umask(mask)
    report(
        json,
        {"catalog": catalog, "fetched_files": fetched},
        f"Fetched {fetched} file{'s' * (fetched != 1)}. Open it with: duckdb -readonly {shlex.quote(str(catalog))}",
    )


def _say_if_cut(found: int, limit: int | None) -> None:
    if limit and found > limit:
        say("", f"These are the first {limit}. --top gives more, and --csv and --json give all.")


def _print_models(model: "type[BaseModel]", rows: "Sequence[BaseModel]", csv: bool) -> None:
    (print_csv if csv else print_json_rows)(list(model.model_fields), [[*row.model_dump().values()] for row in rows])
