"""Competitors' standings. Each is reported only when it really changes."""

import re
from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

from dagster_project.assets.arena.ratings import ratings
from dagster_project.assets.arena.serving import family_friendly_score
from dagster_project.assets.partitions import imported_competitors, models
from dagster_project.assets.sources import model_status
from dagster_project.assets.step import Report, step
from paddock.domain.arena.rows import ArenaRow
from paddock.domain.frozen import sha256
from paddock.services.arena.arenas import list_arenas
from paddock.services.arena.progress import get_model
from paddock.services.arena.standings import changed_standings, mark_reported, standings
from paddock.services.platform import Platform

_SHOWN = {"judged_by", "celo_rating", "rating_low", "rating_high", "rank", "num_battles", "win_ratio", "flag"}
# Dagster refuses these in a key, or reads them as a list or a range.
_RESERVED = re.compile(r"\.{3,}|[|,\[\]\x00-\x1f]")


def _changed(platform: Platform, *, imported: bool) -> Iterator[tuple[str, Report]]:
    for arena in list_arenas(platform):
        changed = [row for row in changed_standings(platform, arena.name) if imported != bool(row.status)]
        yield from ((_key(row), _report(row)) for row in changed)
        mark_reported(platform, arena.name, changed)


@step(
    "arena/standing",
    models,
    deps=[ratings, model_status, family_friendly_score],
    update=partial(_changed, imported=False),
)
def standing(platform: Platform, key: str) -> Report:
    """A model's rating, win ratio and eligibility. Its status is in its observations."""
    # Imported competitors were once in this set too, as ARENA:NAME with the name percent-encoded.
    arena, imported, name = key.rpartition(":")
    found = standings(platform, arena if imported else get_model(platform, name).arena).get(unquote(name))
    return _report(found) if found else Report()


@step("arena/imported_standing", imported_competitors, deps=[ratings], update=partial(_changed, imported=True))
def imported_standing(platform: Platform, key: str) -> Report:
    """The rating and win ratio of a competitor that is known only from imported votes. Its key is ARENA:NAME."""
    rows = standings(platform, key.partition(":")[0]).values()
    return next((_report(row) for row in rows if _key(row) == key), Report())


def _key(row: ArenaRow) -> str:
    """A name that has to be altered gets a short hash, so that no two share a key."""
    if row.status:
        return row.submission_id
    name, altered = _RESERVED.subn("_", row.submission_id)
    return f"{row.arena}:{name}" + (f" ~{sha256(row.submission_id.encode())[:8]}" if altered else "")


def _report(row: ArenaRow) -> Report:
    shown = row.model_dump(include={*_SHOWN, "submission_id", "ineligible_reason"})
    return Report({**shown, "eligible": row.ineligible_reason is None})
