"""`paddock battles`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from paddock.cli.backend import open_platform
from paddock.cli.options import ArenaName, Encoding, Json, login
from paddock.cli.output import print_json, print_table, report, say

if TYPE_CHECKING:
    from paddock.services.platform import Platform
    from paddock.services.tables.arena_rows import VoterRow

app = typer.Typer(help="Import votes, cast one, screen voters, or void some.", no_args_is_help=True)
log = logging.getLogger("paddock")

SHOWN_MOVES = 10
DateOrder = Literal["dmy", "mdy"]
Choice = Literal["a", "b", "tie"]


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, JSON Lines or Parquet.")],
    arena: ArenaName = "default",
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NAME", help="The column for a field, or a path such as review.winner."),
    ] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="VALUE=OUTCOME", help="A value that means model_a, model_b or tie.")
    ] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Import the rest.")] = False,
    date_order: Annotated[DateOrder | None, typer.Option(help="For dates such as 01/02/2030.")] = None,
    model_judged: Annotated[bool, typer.Option("--model-judged", help="A model cast these votes.")] = False,
    encoding: Encoding = None,
    json: Json = False,
    count_repeats: Annotated[
        bool, typer.Option("--count-repeats", help="Count votes that only look like repeats.")
    ] = False,
) -> None:
    """Add votes from elsewhere, and rate them. Those that the arena holds already are left out."""
    from paddock.services.arena.standings import alike_names
    from paddock.services.arena.votes import Reading, import_votes

    columns = dict(_split(pair, "--column", "FIELD=NAME", str.partition) for pair in column or [])
    outcomes = dict(_split(pair, "--outcome", "VALUE=OUTCOME", str.rpartition) for pair in outcome or [])
    reading = Reading(columns, outcomes, skip_bad_rows, date_order, model_judged, encoding, count_repeats)
    with _then_rated(arena, create=True) as platform:
        done = import_votes(platform, file, arena, reading)
    for names in alike_names(platform, arena)[:5] if done.imported else ():
        log.warning(
            "These differ only in letter case, width or a final mark, and are rated apart: %s", ", ".join(names)
        )
    if json:
        print_json(vars(done))
    elif done.already_imported and not done.imported:
        say(f"These {done.already_imported:,} votes are in {arena} already. Nothing changed.")
        if done.import_id and done.columns.keys() & {"tags", "prompt_id", "headers_a", "lists_a", "bold_a"}:
            say(f"To give them this file's tags, prompts or counts of Markdown, void import {done.import_id} first.")
    else:
        say(f"Votes imported into {arena}: {done.imported:,}. Rows skipped: {done.skipped:,}.", *done.problems)
        if done.already_imported:
            say(f"Votes that {arena} had already: {done.already_imported:,}.")
        if done.left_out:
            say(f"Rows with no answer or no opponent: {done.left_out:,}.")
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
    suspects: Annotated[bool, typer.Option("--suspects", help="Void all that `battles voters` marks.")] = False,
) -> None:
    """Stop counting a voter's votes, an import's or all suspects'. They stay on record."""
    from paddock.adapters.clock import now
    from paddock.domain.arena.records import Void
    from paddock.domain.errors import NotFound
    from paddock.services.arena import votes
    from paddock.services.arena.arenas import get_arena
    from paddock.services.warehouse.publish import refresh_battles
    from paddock.services.warehouse.query import count_votes

    if (voter is not None) + (import_id is not None) + suspects != 1:
        raise typer.BadParameter("Give a voter, --import or --suspects, one of the three.")
    effect = "count again" if undo else "no longer count"
    if suspects:
        with _then_rated(arena) as platform:
            if undo:
                names = votes.restore_suspects(platform, arena)
            else:
                marked = {row.voter: reason or row.evidence or "" for row in _suspects(platform, arena)}
                names = votes.void_suspects(platform, arena, marked)
        done = f"Suspects in {arena} whose votes {effect}: {len(names):,}."
        return report(json, {"arena": arena, "voters": names, "voided": not undo}, done, *names)
    kind: Any = "import" if voter is None else "voter"
    value = str(import_id) if voter is None else voter
    entry = Void(arena=arena, kind=kind, value=value, voided_at=now(), reason=reason)
    with _then_rated(arena) as platform:
        # No fit comes before the void, so votes that cannot be rated can still be voided.
        refresh_battles(platform, get_arena(platform, arena).name)
        if not (battles := count_votes(platform, entry)) and not undo:
            raise NotFound(f'The arena {arena} has no votes by the {kind} "{value}". Letter case matters.')
        votes.void(platform, entry, undo=undo)
    done = f"The {battles:,} votes of {kind} {value} in {arena} {effect}."
    report(json, {"arena": arena, kind: value, "voided": not undo, "battles": battles}, done)


@app.command()
def voters(arena: ArenaName = "default", json: Json = False) -> None:
    """List the voters who look like shills or coins, and how the leaderboard would move without them."""
    from paddock.domain.arena.screening import FALSE_ALARMS
    from paddock.services.arena.voters import moves_without
    from paddock.services.exclusive_use import between_measurements

    with between_measurements(platform := open_platform(create=False)):
        marked = _suspects(platform, arena)
        moves = moves_without(platform, arena, [row.voter for row in marked])
    if json:
        return print_json({"suspects": marked, "moves": moves, "false_alarms": FALSE_ALARMS})
    if not marked:
        return say(f'No voter who counts in {arena} is suspect. `paddock sql "from voters"` lists them all.')
    print_table(["voter", "votes", "reason", "evidence"], [[r.voter, r.votes, r.reason, r.evidence] for r in marked])
    say("", f"Of voters who vote as the crowd does, at most {FALSE_ALARMS:.0%} are marked. A mark is no proof.", "")
    say("Without them, these would move most:", "")
    rows = [
        [move.submission_id, move.rank, move.new_rank, *(r and round(r) for r in (move.celo_rating, move.new_rating))]
        for move in moves[:SHOWN_MOVES]
    ]
    print_table(["model", "rank", "then", "rating", "then"], rows)
    say("", f"To void them all: paddock battles void --suspects --arena {arena}")


@app.command()
def judge(
    arena: ArenaName = "default",
    battles: Annotated[int, typer.Option(min=0, max=10**6, metavar="N", help="With 0, only report.")] = 100,
    json: Json = False,
) -> None:
    """Have the arena's judge vote on a sample of people's battles, and report how often judges agree with people."""
    from paddock.cli.arena_text import agreement_in_words
    from paddock.domain.scheduling.plan import Work
    from paddock.services.arena.arenas import get_arena
    from paddock.services.arena.engines import start_engines
    from paddock.services.arena.judging import judge_again, served_judge, unjudged_votes
    from paddock.services.exclusive_use import between_measurements
    from paddock.services.scheduling import work
    from paddock.services.warehouse.arena_pages import judge_agreement
    from paddock.services.warehouse.publish import refresh_ratings

    found, judged = get_arena(platform := open_platform(create=False), arena), 0
    if sample := unjudged_votes(platform, found, battles) if battles else []:
        with work.using_engines(platform), work.holding(platform, Work("chat")):
            start_engines(platform, served_judge(found))
            judged = judge_again(platform, found, sample)
    with between_measurements(platform):
        refresh_ratings(platform, arena)
    rows = judge_agreement(platform, arena)
    report(
        json,
        {"arena": arena, "asked": len(sample), "judged": judged, "agreement": rows},
        *[f"The judge voted on {judged:,} of {len(sample):,} battles."] * bool(battles),
        *(map(agreement_in_words, rows) if rows else ["No judge has voted on a comparison that a person voted on."]),
    )


@app.command()
def new(
    message: Annotated[str, typer.Argument(metavar="MESSAGE")], arena: ArenaName = "default", json: Json = False
) -> None:
    """Get two models' replies, without their names."""
    from paddock.cli.chatting import request_for, when_free
    from paddock.domain.arena.feedback import what_is_kept
    from paddock.services.arena.arenas import get_arena
    from paddock.services.arena.battles import new_battle, next_pair
    from paddock.services.scheduling import work

    platform, request = open_platform(create=False), request_for({}, [message])
    with work.using_engines(platform):
        pair = next_pair(platform, arena)
        battle = when_free(platform, pair, lambda: new_battle(platform, pair, request))
    kept = what_is_kept(get_arena(platform, arena).settings.keep_conversations)
    how_to_vote = f"Vote with `paddock battles vote {battle.id} a|b|tie`."
    report(json, battle, f"a: {battle.reply_a}", "", f"b: {battle.reply_b}", "", how_to_vote, kept)


@app.command()
def vote(
    battle: Annotated[str, typer.Argument(metavar="BATTLE")],
    choice: Annotated[Choice, typer.Argument(metavar="a|b|tie")],
    voter: Annotated[str | None, typer.Option("--as", metavar="WHO", help="Default: your login.")] = None,
    json: Json = False,
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="For the two models' submitters.")] = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="A category of the battle.")] = None,
) -> None:
    """Cast a battle's one vote, and see the names."""
    from paddock.services.arena import battles
    from paddock.services.arena.arenas import list_arenas
    from paddock.services.arena.ratings import fit_unless_busy

    outcome: Any = "tie" if choice == "tie" else f"model_{choice}"
    platform, who = open_platform(create=False), login() if voter is None else voter
    revealed = battles.vote(platform, battle, outcome, who, comment=comment, tags=tag or ())
    for arena in list_arenas(platform):
        fit_unless_busy(platform, arena.name)
    a, b = f"{revealed.name_a} ({revealed.model_a})", f"{revealed.name_b} ({revealed.model_b})"
    report(json, revealed, f"Your vote is recorded. a was {a}, and b was {b}.")


def _suspects(platform: "Platform", arena: str) -> "list[VoterRow]":
    """The suspects who still count, by the votes as they are now."""
    from paddock.services.arena.arenas import get_arena
    from paddock.services.warehouse.arena_pages import suspects
    from paddock.services.warehouse.publish import refresh_ratings

    refresh_ratings(platform, get_arena(platform, arena).name)
    return [row for row in suspects(platform, arena) if not row.voided]


@contextmanager
def _then_rated(arena: str, *, create: bool = False) -> "Iterator[Platform]":
    """The platform, between measurements, for a change to an arena's votes. The ratings are refreshed after it."""
    from paddock.services.exclusive_use import between_measurements
    from paddock.services.warehouse.publish import refresh_ratings

    with between_measurements(platform := open_platform(create=create)):
        yield platform
        refresh_ratings(platform, arena)


def _split(pair: str, option: str, form: str, partition: Any) -> tuple[str, str]:
    left, equals, right = partition(pair, "=")
    if not equals:
        raise typer.BadParameter(f"{option} takes {form}, and got {pair!r}.")
    return left.strip(), right.strip()
