"""What people read: an arena's leaderboard, and a model's status. Both come from the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from paddock.adapters.ledger import arenas, boards, claims, models, publication, submissions
from paddock.domain.arena.board import MOST_CATEGORIES
from paddock.domain.arena.leaderboard import Place, Standing, places, rows_at
from paddock.domain.arena.records import Model
from paddock.domain.arena.rows import ArenaRow, ModelRecord
from paddock.domain.errors import NotFound
from paddock.domain.names import likeness
from paddock.domain.text import listed, quoted
from paddock.services.arena.progress import get_model
from paddock.services.platform import Platform

# Dagster takes 15 ms to record a standing, which is minutes for a large import.
MOST_IMPORTED_STANDINGS = 1000


def arena_leaderboard(
    platform: Platform, name: str, limit: int | None = None, category: str | None = None
) -> list[ArenaRow]:
    """`limit` is for each kind of judge. A category has only the competitors that battled in it, and no prizes."""

    def first(every: list[Place]) -> list[Place]:
        position = defaultdict[str, Iterator[int]](count)
        return [place for place in every if limit is None or next(position[place.judged_by]) < limit]

    if category is None:
        return _rows(platform, name, first)
    check_category(platform, name, category)
    return [row.but(prize_rank=None, ineligible_reason=None) for row in _rows(platform, name, first, category)]


def categories(platform: Platform, arena: str) -> list[str]:
    """The tags that have a leaderboard, with the most battles first."""
    with platform.ledger.read() as db:
        return list(boards.categories(db, arenas.get(db, arena).name))


def check_category(platform: Platform, arena: str, category: str) -> None:
    if category not in (known := categories(platform, arena)):
        there_are = f"It has {listed(known)}." if known else "None of its rated battles has a tag."
        largest = f" Only the {MOST_CATEGORIES} largest are rated." * (len(known) == MOST_CATEGORIES)
        raise NotFound(f"The arena {arena} has no category {quoted(category)}. {there_are}{largest}", "category")


def lacks_votes(platform: Platform, name: str) -> bool:
    """Whether the arena has votes that are newer than its ratings."""
    with platform.ledger.read() as db:
        if name not in publication.stale(db, "battles"):
            return False
        counted = max((board.counted_to for board in boards.of_arena(db, name).values()), default=0)
        return counted < arenas.get(db, name).last_battle


def alike_names(platform: Platform, arena: str) -> list[list[str]]:
    spellings = defaultdict(list)
    for name in _first_rows(platform, arena):
        spellings[likeness(name)].append(name)
    return [sorted(names) for names in spellings.values() if len(names) > 1]


def model_status(platform: Platform, model_id: str) -> ModelRecord:
    model = get_model(platform, model_id)
    rows = _rows(platform, model.arena, lambda every: [place for place in every if place.name == model_id])
    return with_log(platform, model, rows[0])


def with_log(platform: Platform, model: Model, row: ArenaRow) -> ModelRecord:
    with platform.ledger.read() as db:
        events = submissions.events(db, model.id)
        faults = [fault.error for work, fault in claims.faults(db).items() if work.partition == model.id]
    fault = faults[0] if faults and model.status in ("pending", "deployed") else None
    return ModelRecord(**dict(row), id=model.id, reason=model.reason, platform_fault=fault, stages=tuple(events))


def standings(platform: Platform, arena: str) -> dict[str, ArenaRow]:
    """The row of each competitor that has a rating."""
    return {name: row for name, row in _first_rows(platform, arena).items() if row.celo_rating is not None}


def changed_standings(platform: Platform, arena: str) -> list[ArenaRow]:
    """Those that really differ from what was last reported. Of imported competitors, only the best count."""
    with platform.ledger.read() as db:
        reported = boards.reported(db, arena)
    rows = standings(platform, arena)
    imported = sorted((row for row in rows.values() if not row.status), key=lambda row: (row.component, row.rank))
    for row in imported[MOST_IMPORTED_STANDINGS:]:
        del rows[row.submission_id]
    return [row for name, row in rows.items() if Standing.of(row).really_differs(reported.get(name))]


def mark_reported(platform: Platform, arena: str, rows: Sequence[ArenaRow]) -> None:
    with platform.ledger.write() as db:
        boards.mark_reported(db, arena, {row.submission_id: Standing.of(row) for row in rows})


def _first_rows(platform: Platform, arena: str) -> dict[str, ArenaRow]:
    """Each competitor's row: by people's votes where it has any."""
    return {row.submission_id: row for row in reversed(arena_leaderboard(platform, arena))}


def _rows(
    platform: Platform, arena: str, choose: Callable[[list[Place]], list[Place]], category: str | None = None
) -> list[ArenaRow]:
    with platform.ledger.read() as db:
        settings = arenas.get(db, arena).settings
        fits = boards.of_arena(db, arena) if category is None else boards.of_category(db, arena, category)
        shown = choose(places(settings, list(fits.values()), models.entrants(db, arena) if category is None else {}))
        return rows_at(settings, shown, models.named(db, list({place.name for place in shown})))
