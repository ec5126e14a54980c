"""One fit of an arena's ratings, as it is stored."""

import math
from datetime import datetime, timedelta

from paddock.domain.arena.ratings import Anchors, Rating
from paddock.domain.arena.settings import JudgedBy
from paddock.domain.frozen import Frozen

SNAPSHOT_GROWTH, SNAPSHOT_AGE = 1.01, timedelta(hours=1)
MOST_COMPETITORS, MOST_CATEGORIES = 100_000, 100


class Board(Frozen):
    """One fit of an arena's ratings, by people's votes or a model's. `voids` is a hash of what was left out."""

    arena: str
    judged_by: JudgedBy
    rated_at: datetime
    counted_to: int
    voids: str
    battles: int
    rows: tuple[Rating, ...]
    anchors: Anchors
    length_effect: float | None
    style_effects: dict[str, float] | None = None
    snapshot_at: datetime | None = None
    snapshot_battles: int = 0


def deserves_snapshot(board: Board, previous: Board | None, imported: bool) -> bool:
    """Whether a fit differs enough from the last snapshot to be kept. A busy arena has one every few seconds."""
    if previous is None or previous.snapshot_at is None or imported or board.voids != previous.voids:
        return True
    grown = board.battles >= previous.snapshot_battles * SNAPSHOT_GROWTH
    return grown or len(board.rows) != len(previous.rows) or board.rated_at >= previous.snapshot_at + SNAPSHOT_AGE


class Move(Frozen):
    """A competitor's place in two fits. It has no new one if it has no battles left."""

    submission_id: str
    rank: int
    celo_rating: float
    new_rank: int | None
    new_rating: float | None


def moves(before: Board, after: Board) -> list[Move]:
    """Every competitor's move, with the largest first."""
    new = {row.name: (row.rank, row.celo_rating) for row in after.rows}
    found = []
    for row in before.rows:
        rank, rating = new.get(row.name, (None, None))
        now = {"submission_id": row.name, "rank": row.rank, "celo_rating": row.celo_rating}
        found.append(Move(**now, new_rank=rank, new_rating=rating))
    return sorted(
        found, key=lambda move: -math.inf if move.new_rating is None else -abs(move.new_rating - move.celo_rating)
    )
