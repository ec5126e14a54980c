from typing import Any
from urllib.parse import quote, unquote

import dagster as dg

from assets.arena.ratings import ratings
from assets.partitions import models
from assets.step import PlatformResource, Results, report, step
from paddock.domain.arena.rows import ArenaRow
from paddock.services.arena.arenas import list_arenas
from paddock.services.arena.progress import get_model
from paddock.services.arena.standings import changed_standings, mark_reported, standings
from paddock.services.platform import Platform

_SHOWN = {"judged_by", "celo_rating", "rating_low", "rating_high", "rank", "num_battles", "win_ratio", "flag"}
_IMPORTED = ":"


@step("arena/standing", models, deps=[ratings])
def standing(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """One competitor's rating, win ratio and eligibility. It is reported when it really changes."""
    arena, imported, name = context.partition_key.rpartition(_IMPORTED)
    if found := standings(platform, arena if imported else get_model(platform, name).arena).get(unquote(name)):
        yield from report(context, [], _metadata(found[0]))


def report_changed_standings(instance: dg.DagsterInstance, platform: Platform) -> dict[str, int]:
    """As events without a run, so that a refresh is one run however many models there are."""
    reported = 0
    for arena in list_arenas(platform):
        changed = changed_standings(platform, arena.name)
        rows = {_partition(row): row for row, _ in changed.values()}
        instance.add_dynamic_partitions(str(models.name), list(rows))
        for partition, row in rows.items():
            event = dg.AssetMaterialization(standing.key, partition=partition, metadata=_metadata(row))
            instance.report_runless_asset_event(event)
        mark_reported(platform, arena.name, {name: new for name, (_, new) in changed.items()})
        reported += len(rows)
    return {"standings_reported": reported}


def _partition(row: ArenaRow) -> str:
    """An imported name is any text, and Dagster gives some characters in a key a meaning."""
    name = quote(row.submission_id, safe="").replace("..", ".%2E")
    return row.submission_id if row.status else f"{row.arena}{_IMPORTED}{name}"


def _metadata(row: ArenaRow) -> dict[str, Any]:
    shown = row.model_dump(include={*_SHOWN, "submission_id", "ineligible_reason"}, exclude_none=True)
    return {**shown, "eligible": row.ineligible_reason is None}
