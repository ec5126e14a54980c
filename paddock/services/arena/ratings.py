"""Fits an arena's ratings, reading only the battles that are new."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from heapq import nsmallest
from pathlib import Path

from threadpoolctl import threadpool_limits

from paddock.adapters.clock import now
from paddock.adapters.ledger import boards, votes
from paddock.adapters.warehouse.counting import Tally, count_battles, load_tally, save_tally, styled_battles
from paddock.adapters.warehouse.store import Warehouse
from paddock.domain.arena.board import MOST_CATEGORIES, Board, deserves_snapshot
from paddock.domain.arena.ratings import Anchors, rate
from paddock.domain.arena.records import Void
from paddock.domain.arena.settings import JudgedBy
from paddock.domain.errors import Busy
from paddock.domain.frozen import sha256
from paddock.domain.names import MAX_LABEL
from paddock.services.platform import Platform
from paddock.services.tables.growing_tables import append_battles
from paddock.services.tables.schema import TABLES, warehouse_of


def fit_ratings(platform: Platform, arena: str) -> list[Board]:
    """Adds the new votes to the table `battles`, and fits the ratings."""
    append_battles(platform, arena)
    return fit_battles(platform, arena)


def fit_battles(platform: Platform, arena: str) -> list[Board]:
    """People's board and the model judge's, where each has had a battle in the table `battles`.

    The categories whose battles have changed are fitted too.
    """
    warehouse, kept = warehouse_of(platform), f"tallies/{arena}.npz"
    with platform.locks.held("ratings"), ThreadPoolExecutor(1) as meanwhile:
        with platform.ledger.read() as db:
            battles, current = _Battles(warehouse, arena, votes.voids_of(db, arena)), boards.of_arena(db, arena)
        stored = load_tally(warehouse.at_hand(kept))
        tally = battles.count(stored)
        saving = meanwhile.submit(save_tally, tally, warehouse.folder / kept) if tally is not stored else None
        for board in battles.fit(tally, current):
            current[board.judged_by] = _store(platform, board, current.get(board.judged_by))
        _fit_categories(platform, battles, tally)
        if saving:
            saving.result()
            warehouse.keep(kept)
    return list(current.values())


def fit_without(platform: Platform, board: Board, voters: Collection[str]) -> Board:
    """The board as it would be if these voters were voided too. Nothing is stored."""
    more = [Void(arena=board.arena, kind="voter", value=voter, voided_at=now()) for voter in voters]
    with platform.ledger.read() as db:
        battles = _Battles(warehouse_of(platform), board.arena, [*votes.voids_of(db, board.arena), *more])
    return battles.board(battles.count(None), board.judged_by, board)


def fit_unless_busy(platform: Platform, arena: str) -> None:
    """Fits the ratings, unless something is being timed."""
    with suppress(Busy), platform.device.shared():
        fit_ratings(platform, arena)


@dataclass(frozen=True)
class _Battles:
    """An arena's battles that are not voided: all of them, or those with a tag."""

    warehouse: Warehouse
    arena: str
    voids: Sequence[Void]
    tag: str | None = None

    def count(self, tally: Tally | None) -> Tally:
        """The same tally if it lacks nothing."""
        stamp = sha256(json.dumps([(void.kind, void.value) for void in self.voids]).encode())
        cursor = self.warehouse.cursor(TABLES["battles"], self.arena)
        if tally is None or tally.voids != stamp or tally.counted_to > cursor:
            tally = Tally(stamp)
        if tally.counted_to == cursor:
            return tally
        return count_battles(tally, self._files(tally.counted_to), cursor, self.voids, self.tag)

    def fit(self, tally: Tally, current: Mapping[str, Board]) -> Iterator[Board]:
        """The boards that differ from the current ones."""
        for judged_by, counts in tally.counts.items():
            previous, battles = current.get(judged_by), int(counts.outcomes.sum())
            if (previous.battles, previous.voids) != (battles, tally.voids) if previous else battles:
                yield self.board(tally, judged_by, previous)

    def board(self, tally: Tally, judged_by: JudgedBy, previous: Board | None) -> Board:
        counts, styled = tally.counts[judged_by], None
        if judged_by in tally.styled:
            styled = styled_battles(tally, judged_by, self._files(0), self.voids, self.tag)
        anchors, near = (previous.anchors, previous.rows) if previous else (Anchors(), ())
        # On matrices this small, BLAS threads only wait for each other, and badly so on a busy machine.
        with threadpool_limits(1):
            fitted = rate(counts.pairs(), anchors, near, styled)
        known = {"arena": self.arena, "judged_by": judged_by, "counted_to": tally.counted_to, "voids": tally.voids}
        return Board.model_validate({**known, "rated_at": now(), "battles": int(counts.outcomes.sum()), **vars(fitted)})

    def _files(self, after: int) -> list[Path]:
        return self.warehouse.files(TABLES["battles"], self.arena, after)


def _fit_categories(platform: Platform, every: _Battles, tally: Tally) -> None:
    names = (tag for tag in tally.tags if len(tag) <= MAX_LABEL)
    largest = nsmallest(MOST_CATEGORIES, names, key=lambda tag: (-tally.tags[tag], tag))
    with platform.ledger.read() as db:
        rated = boards.categories(db, every.arena)
    for tag in dict.fromkeys([*largest, *rated]):
        fits = {}
        if tag in largest:
            if rated.get(tag) == (tally.tags[tag], tally.voids):
                continue
            with platform.ledger.read() as db:
                battles, fits = replace(every, tag=tag), boards.of_category(db, every.arena, tag)
            fits |= {board.judged_by: board for board in battles.fit(battles.count(None), fits)}
        with platform.ledger.write() as db:
            boards.save_category(db, every.arena, tag, list(fits.values()))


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
