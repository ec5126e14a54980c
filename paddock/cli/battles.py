"""`paddock battles`."""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from paddock.cli.options import ArenaName, Encoding, Json, login
from paddock.cli.output import print_json, report, say

app = typer.Typer(help="Import votes, cast one, or void some.", no_args_is_help=True)
log = logging.getLogger("paddock")

DateOrder = Literal["dmy", "mdy"]
Choice = Literal["a", "b", "tie"]


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, JSON Lines or Parquet.")],
    arena: ArenaName = "default",
    column: Annotated[list[str] | None, typer.Option(metavar="FIELD=NAME", help="The column for a field.")] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="VALUE=OUTCOME", help="A value that means model_a, model_b or tie.")
    ] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Import the rest.")] = False,
    date_order: Annotated[DateOrder | None, typer.Option(help="For dates such as 01/02/2030.")] = None,
    model_judged: Annotated[bool, typer.Option("--model-judged", help="A model cast these votes.")] = False,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Add votes from elsewhere, and rate them."""
    from paddock.services.arena.standings import alike_names
    from paddock.services.arena.votes import Reading, import_votes
    from paddock.services.exclusive_use import between_measurements
    from paddock.services.platform import Platform
    from paddock.services.warehouse.publish import refresh_ratings

    columns = dict(_split(pair, "--column", "FIELD=NAME", str.partition) for pair in column or [])
    outcomes = dict(_split(pair, "--outcome", "VALUE=OUTCOME", str.rpartition) for pair in outcome or [])
    reading = Reading(columns, outcomes, skip_bad_rows, date_order, model_judged, encoding)
    with between_measurements(platform := Platform()):
        done = import_votes(platform, file, arena, reading)
        refresh_ratings(platform, arena)
    for names in alike_names(platform, arena)[:5] if done.imported else ():
        log.warning("These differ only in letter case, and are rated apart: %s", ", ".join(names))
    if json:
        print_json(vars(done))
    elif done.already_imported:
        say(f"These {done.already_imported:,} votes are import {done.import_id} of {arena} already. Nothing changed.")
    else:
        say(f"Votes imported into {arena}: {done.imported:,}. Rows skipped: {done.skipped:,}.", *done.problems)
        if done.import_id:
            say(f"Columns: {', '.join(f'{field}={name}' for field, name in done.columns.items())}")
            say(f"This is import {done.import_id}. See `paddock leaderboard arena {arena}`.")
        if earlier := done.same_name_as:
            say(
                f"Import {earlier} had the same name, and counts too. If this one replaces it, run:",
                f"  paddock battles void --import {earlier} --arena {arena}",
            )


@app.command()
def void(
    voter: Annotated[str | None, typer.Argument(metavar="[VOTER]")] = None,
    import_id: Annotated[int | None, typer.Option("--import", metavar="N", help="Void an import instead.")] = None,
    arena: ArenaName = "default",
    reason: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Count the votes again.")] = False,
    json: Json = False,
) -> None:
    """Stop counting one voter's votes. They stay on record."""
    from paddock.adapters.clock import now
    from paddock.domain.arena.records import Void
    from paddock.domain.errors import NotFound
    from paddock.services.arena import votes
    from paddock.services.arena.arenas import get_arena
    from paddock.services.exclusive_use import between_measurements
    from paddock.services.platform import Platform
    from paddock.services.warehouse.publish import refresh_ratings
    from paddock.services.warehouse.query import count_votes

    if (voter is None) == (import_id is None):
        raise typer.BadParameter("Give a voter or --import, one of the two.")
    kind: Any = "import" if voter is None else "voter"
    entry = Void(
        arena=arena, kind=kind, value=str(import_id) if voter is None else voter, voided_at=now(), reason=reason
    )
    with between_measurements(platform := Platform(create=False)):
        refresh_ratings(platform, get_arena(platform, arena).name)
        if not (battles := count_votes(platform, entry)) and not undo:
            raise NotFound(f'The arena {arena} has no votes by the {kind} "{entry.value}". Letter case matters.')
        votes.void(platform, entry, undo=undo)
        refresh_ratings(platform, arena)
    report(
        json,
        {"arena": arena, kind: entry.value, "voided": not undo, "battles": battles},
        f"The {battles:,} votes of {kind} {entry.value} in {arena} {'count again' if undo else 'no longer count'}.",
    )


@app.command()
def new(
    message: Annotated[str, typer.Argument(metavar="MESSAGE")], arena: ArenaName = "default", json: Json = False
) -> None:
    """Get two models' replies, without their names."""
    from paddock.cli.chatting import request_for, when_free
    from paddock.services.arena.battles import new_battle, next_pair
    from paddock.services.platform import Platform
    from paddock.services.scheduling import work

    platform, request = Platform(create=False), request_for({}, [message])
    with work.using_engines(platform):
        pair = next_pair(platform, arena)
        battle = when_free(platform, pair, lambda: new_battle(platform, pair, request))
    how_to_vote = f"Vote with `paddock battles vote {battle.id} a|b|tie`."
    report(json, battle, f"a: {battle.reply_a}", "", f"b: {battle.reply_b}", "", how_to_vote)


@app.command()
def vote(
    battle: Annotated[str, typer.Argument(metavar="BATTLE")],
    choice: Annotated[Choice, typer.Argument(metavar="a|b|tie")],
    voter: Annotated[str | None, typer.Option("--as", metavar="WHO", help="Default: your login.")] = None,
    json: Json = False,
) -> None:
    """Cast a battle's one vote, and see the names."""
    from paddock.services.arena import battles
    from paddock.services.arena.arenas import list_arenas
    from paddock.services.arena.ratings import fit_unless_busy
    from paddock.services.platform import Platform

    outcome: Any = "tie" if choice == "tie" else f"model_{choice}"
    revealed = battles.vote(platform := Platform(create=False), battle, outcome, login() if voter is None else voter)
    for arena in list_arenas(platform):
        fit_unless_busy(platform, arena.name)
    report(json, revealed, f"Your vote is recorded. a was {revealed.model_a}, and b was {revealed.model_b}.")


def _split(pair: str, option: str, form: str, partition: Any) -> tuple[str, str]:
    left, equals, right = partition(pair, "=")
    if not equals:
        raise typer.BadParameter(f"{option} takes {form}, and got {pair!r}.")
    return left.strip(), right.strip()
