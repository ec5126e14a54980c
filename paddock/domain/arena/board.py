"""One fit of an arena's ratings, as it is stored."""

from datetime import datetime, timedelta

from paddock.domain.arena.ratings import Anchors, Rating
from paddock.domain.arena.settings import JudgedBy
from paddock.domain.frozen import Frozen

SNAPSHOT_GROWTH, SNAPSHOT_AGE = 1.01, timedelta(hours=1)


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
    snapshot_at: datetime | None = None
    snapshot_battles: int = 0


def deserves_snapshot(board: Board, previous: Board | None, imported: bool) -> bool:
    """Whether a fit differs enough from the last snapshot to be kept. A busy arena has one every few seconds."""
    if previous is None or previous.snapshot_at is None or imported or board.voids != previous.voids:
        return True
    grown = board.battles >= previous.snapshot_battles * SNAPSHOT_GROWTH
    return grown or len(board.rows) != len(previous.rows) or board.rated_at >= previous.snapshot_at + SNAPSHOT_AGE
