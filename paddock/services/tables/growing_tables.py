"""The two tables that only grow. Each gets the rows that it lacks, and its small files are then merged."""

from functools import partial
from pathlib import Path

from paddock.adapters.ledger import boards, votes
from paddock.adapters.warehouse.duck import literal, read_widened
from paddock.adapters.warehouse.tables import write_columns, write_query, write_rows
from paddock.domain.arena.board import Board
from paddock.domain.arena.records import Import
from paddock.services.platform import Platform
from paddock.services.tables.arena_rows import RatingHistoryRow
from paddock.services.tables.schema import TABLES, warehouse_of

VOTES_AT_ONCE, SNAPSHOTS_AT_ONCE, RATINGS_AT_ONCE = 50_000, 50, 50_000


def append_battles(platform: Platform, arena: str) -> None:
    warehouse, table = warehouse_of(platform), TABLES["battles"]
    while True:
        after = warehouse.cursor(table, arena)
        with platform.ledger.read() as db:
            entry = next(iter(votes.imports_of(db, arena, after)), None)
            cast = votes.between(db, arena, after, entry.first_battle if entry else None, VOTES_AT_ONCE)
        if cast:
            write = partial(write_columns, table, {**cast, "recorded_at": cast["voted_at"]})
            warehouse.append(table, arena, after, cast["battle_id"][-1], write)
        elif entry:
            query = _imported(entry, platform.objects.verified_path(entry.votes))
            warehouse.append(table, arena, after, entry.first_battle + entry.battles - 1, partial(write_query, query))
        else:
            return warehouse.compact(table, arena)


def append_history(platform: Platform, arena: str) -> None:
    warehouse, table = warehouse_of(platform), TABLES["rating_history"]
    while True:
        after, rows = warehouse.cursor(table, arena), []
        with platform.ledger.read() as db:
            snapshots = boards.snapshots_after(db, arena, after, SNAPSHOTS_AT_ONCE)
        if not snapshots:
            return warehouse.compact(table, arena)
        for number, stored in snapshots.items():
            board = platform.objects.load(Board, stored)
            same = {"snapshot_id": number, "arena_battles": board.battles}
            same |= board.model_dump(include={"arena", "judged_by", "rated_at"})
            for rating in board.rows:
                rated = dict(vars(rating))
                rows.append(RatingHistoryRow(submission_id=rated.pop("name"), **same, **rated))
            if len(rows) >= RATINGS_AT_ONCE:
                break
        warehouse.append(table, arena, after, number, partial(write_rows, table, rows))


def _imported(entry: Import, file: Path) -> str:
    values = {
        "battle_id": f"position + {entry.first_battle - 1}",
        "arena": literal(entry.arena),
        "recorded_at": literal(entry.imported_at.replace(tzinfo=None).isoformat()),
        "source": f"if(model_judged OR {entry.model_judged}, 'model_judged', 'imported')",
        "import_id": str(entry.id),
    }
    types = TABLES["battles"].types
    columns = (f"({values.get(name, name)})::{kind} AS {name}" for name, kind in types.items())
    return f"SELECT {', '.join(columns)} FROM {read_widened([file], types)}"
