"""Each arena's latest ratings, its snapshots, and the standings that Dagster was told of."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import boards, category_boards, reported_standings, snapshots
from paddock.domain.arena.board import Board
from paddock.domain.arena.leaderboard import Standing


def of_arena(db: sa.Connection, arena: str) -> dict[str, Board]:
    rows = db.execute(boards.select().where(boards.c.arena == arena))
    return {row.judged_by: _parsed(row.board) for row in rows}


# Each battle reads the ratings, and those of a large arena take longer to parse than the models take to reply.
@lru_cache(2)
def _parsed(board: str) -> Board:
    return Board.model_validate_json(board)


def categories(db: sa.Connection, arena: str) -> dict[str, tuple[int, str]]:
    """Each rated category's battles and the hash of what was left out, with the largest first."""
    table, battles = category_boards.c, sa.func.sum(category_boards.c.battles)
    query = sa.select(table.category, battles, table.voids).where(table.arena == arena)
    rows = db.execute(query.group_by(table.category, table.voids).order_by(battles.desc(), table.category))
    return {category: (int(count), voids) for category, count, voids in rows}


def of_category(db: sa.Connection, arena: str, category: str) -> dict[str, Board]:
    rows = db.execute(category_boards.select().filter_by(arena=arena, category=category))
    return {row.judged_by: Board.model_validate_json(row.board) for row in rows}


def save_category(db: sa.Connection, arena: str, category: str, fits: Sequence[Board]) -> None:
    """Replaces a category's boards. With none, it is no longer rated."""
    db.execute(category_boards.delete().filter_by(arena=arena, category=category))
    for board in fits:
        about = board.model_dump(include={"arena", "judged_by", "battles", "voids"})
        db.execute(category_boards.insert().values(**about, category=category, board=board.model_dump_json()))
    publication.changed(db, "category_boards", arena=arena)


def save(db: sa.Connection, board: Board) -> None:
    key = {"arena": board.arena, "judged_by": board.judged_by}
    db.execute(boards.delete().filter_by(**key))
    db.execute(boards.insert().values(**key, board=board.model_dump_json()))
    publication.changed(db, "boards", arena=board.arena)


def add_snapshot(db: sa.Connection, arena: str, stored: str) -> None:
    db.execute(snapshots.insert().values(arena=arena, board=stored))


def snapshots_after(db: sa.Connection, arena: str, snapshot_id: int, limit: int) -> dict[int, str]:
    newer = snapshots.select().where(snapshots.c.arena == arena, snapshots.c.id > snapshot_id)
    return {row.id: row.board for row in db.execute(newer.order_by(snapshots.c.id).limit(limit))}


def reported(db: sa.Connection, arena: str) -> dict[str, Standing]:
    rows = db.execute(reported_standings.select().where(reported_standings.c.arena == arena))
    return {row.submission_id: Standing.model_validate(row.standing) for row in rows}


def forget_reported(db: sa.Connection) -> None:
    db.execute(reported_standings.delete())


def mark_reported(db: sa.Connection, arena: str, standings: Mapping[str, Standing]) -> None:
    for submission_id, standing in standings.items():
        key = {"arena": arena, "submission_id": submission_id}
        db.execute(reported_standings.delete().filter_by(**key))
        db.execute(reported_standings.insert().values(**key, standing=standing.model_dump()))
