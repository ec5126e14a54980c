"""Screens an arena's voters. Nothing here voids a vote."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from paddock.adapters.ledger import boards, votes
from paddock.adapters.warehouse.voters import Voters
from paddock.domain.arena.board import Move, moves
from paddock.domain.arena.screening import screen
from paddock.services.arena.ratings import fit_without
from paddock.services.platform import Platform
from paddock.services.tables.schema import TABLES, warehouse_of


def write_voters(platform: Platform, arena: str) -> None:
    warehouse, battles = warehouse_of(platform), TABLES["battles"]

    def prepare() -> Callable[[Path], int] | None:
        with platform.ledger.read() as db:
            voids = votes.voids_of(db, arena)
        cursor = warehouse.cursor(battles, arena)
        if not cursor or not (voters := Voters(warehouse.files(battles, arena), cursor, voids)).exist():
            return None
        names, picks = voters.picks()
        with threadpool_limits(1):
            suspects = screen(picks) if names else {}
        return partial(voters.write, arena, {names[number]: found for number, found in suspects.items()})

    warehouse.replace_by(TABLES["voters"], arena, prepare)


def moves_without(platform: Platform, arena: str, voters: Collection[str]) -> list[Move]:
    """How people's leaderboard would change if these voters were voided."""
    with platform.ledger.read() as db:
        board = boards.of_arena(db, arena).get("people")
    return moves(board, fit_without(platform, board, voters)) if board and voters else []
