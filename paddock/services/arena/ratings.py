"""Fits an arena's ratings, reading only the battles that are new."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from threadpoolctl import threadpool_limits

from paddock.adapters.clock import now
from paddock.adapters.ledger import boards, votes
from paddock.adapters.warehouse.counting import Tally, count_battles, load_tally, save_tally
from paddock.domain.arena.board import Board, deserves_snapshot
from paddock.domain.arena.ratings import Anchors, rate
from paddock.domain.errors import Busy
from paddock.domain.frozen import sha256
from paddock.services.platform import Platform
from paddock.services.tables.growing_tables import append_battles
from paddock.services.tables.schema import TABLES, warehouse_of


def fit_ratings(platform: Platform, arena: str) -> list[Board]:
    """Adds the new votes to the table `battles`, and fits the ratings."""
    append_battles(platform, arena)
    return fit_battles(platform, arena)


def fit_battles(platform: Platform, arena: str) -> list[Board]:
    """People's board and the model judge's, where each has had a battle in the table `battles`."""
    warehouse, kept = warehouse_of(platform), f"tallies/{arena}.npz"
    with platform.locks.held("ratings"), ThreadPoolExecutor(1) as meanwhile:
        tally, fresh = _count(platform, arena, load_tally(warehouse.at_hand(kept)))
        saving = meanwhile.submit(save_tally, tally, warehouse.folder / kept) if fresh else None
        with platform.ledger.read() as db:
            current = boards.of_arena(db, arena)
        for judged_by, counts in tally.counts.items():
            previous, battles = current.get(judged_by), int(counts.outcomes.sum())
            if (previous.battles, previous.voids) == (battles, tally.voids) if previous else not battles:
                continue
            # On matrices this small, BLAS threads only wait for each other, and badly so on a busy machine.
            with threadpool_limits(1):
                fitted = rate(counts.pairs(), *((previous.anchors, previous.rows) if previous else (Anchors(), ())))
            known = {"arena": arena, "judged_by": judged_by, "counted_to": tally.counted_to, "voids": tally.voids}
            board = Board.model_validate({**known, "rated_at": now(), "battles": battles, **vars(fitted)})
            current[judged_by] = _store(platform, board, previous)
        if saving:
            saving.result()
            warehouse.keep(kept)
    return list(current.values())


def fit_unless_busy(platform: Platform, arena: str) -> None:
    """Fits the ratings, unless something is being timed."""
    with suppress(Busy), platform.device.shared():
        fit_ratings(platform, arena)


def _count(platform: Platform, arena: str, tally: Tally | None) -> tuple[Tally, bool]:
    with platform.ledger.read() as db:
        voids = votes.voids_of(db, arena)
    stamp = sha256(json.dumps([(void.kind, void.value) for void in voids]).encode())
    warehouse, table = warehouse_of(platform), TABLES["battles"]
    cursor = warehouse.cursor(table, arena)
    if tally is None or tally.voids != stamp or tally.counted_to > cursor:
        tally = Tally(stamp)
    if tally.counted_to == cursor:
        return tally, False
    return count_battles(tally, warehouse.files(table, arena, after=tally.counted_to), cursor, voids), True


def _store(platform: Platform, board: Board, previous: Board | None) -> Board:
    with platform.ledger.write() as db:
        imported = bool(previous and votes.imports_of(db, board.arena, after_battle=previous.counted_to))
        if previous and not deserves_snapshot(board, previous, imported):
            last = {"snapshot_at": previous.snapshot_at, "snapshot_battles": previous.snapshot_battles}
        else:
            last = {"snapshot_at": board.rated_at, "snapshot_battles": board.battles}
            boards.add_snapshot(db, board.arena, platform.objects.put(board.model_dump_json().encode()))
        boards.save(db, board := board.model_copy(update=last))
    return board
