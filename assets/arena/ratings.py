"""From votes to ratings, and to the statuses that follow from them."""

from collections.abc import Iterator

from dagster_project.assets.partitions import arenas
from dagster_project.assets.sources import judged_votes, votes
from dagster_project.assets.step import STORED, Report, step
from dagster_project.assets.table import table_asset
from paddock.services.arena.life_cycle import apply_rules
from paddock.services.arena.ratings import fit_battles
from paddock.services.platform import Platform
from paddock.services.warehouse.publish import stale_partitions

imports = table_asset("imports", [votes], partitions=arenas)
voids = table_asset("voids", [votes], partitions=arenas)
battles = table_asset("battles", [votes, judged_votes, imports, voids], "arena", arenas)


def _fit(platform: Platform, arena: str) -> Report:
    fits = {
        board.judged_by: {
            "battles": board.battles,
            "models": len(board.rows),
            "groups": max((row.component for row in board.rows), default=0),
            "length_effect": board.length_effect,
            "style_effects": board.style_effects,
            "rated_at": board.rated_at.isoformat(),
        }
        for board in fit_battles(platform, arena)
    }
    return Report({"fits": fits})


def _changed(platform: Platform) -> Iterator[tuple[str, Report]]:
    # New battles leave both of these stale, and they are written after the fit.
    stale = stale_partitions(platform, "arena_leaderboard") | stale_partitions(platform, "rating_history")
    return ((arena, _fit(platform, arena)) for arena in stale)


@step("arena/ratings", arenas, deps=[battles], uses=[*STORED, "warehouse"], update=_changed, kinds={"duckdb", "numpy"})
def ratings(platform: Platform, arena: str) -> Report:
    """Bradley-Terry ratings with intervals, from pair counts to which only the new battles are added."""
    return _fit(platform, arena)


def _apply(platform: Platform, *, only_news: bool = False) -> Report:
    changed = {model.id: model.status for model in apply_rules(platform)}
    return Report({"changed": changed}, is_repeat=only_news and not changed)


@step("arena/life_cycle", None, deps=[ratings], update=lambda platform: [("", _apply(platform, only_news=True))])
def life_cycle(platform: Platform, _: str) -> Report:
    """Deactivates models that are surely below their arena's cut, and tears down those long inactive."""
    return _apply(platform)
