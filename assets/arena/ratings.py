import dagster as dg

from assets.arena.judged_battles import judged_battles
from assets.step import PlatformResource
from assets.warehouse.table import table_asset
from paddock.services.arena.arenas import list_arenas
from paddock.services.arena.ratings import fit_ratings

imports = table_asset("imports", [])
voids = table_asset("voids", [])
battles = table_asset("battles", [judged_battles, imports, voids], group="arena")


@dg.asset(key_prefix="arena", group_name="arena", deps=[battles], kinds={"duckdb", "numpy"})
def ratings(platform: PlatformResource) -> dg.MaterializeResult[None]:
    """Bradley-Terry ratings with intervals, from pair counts to which only the new battles are added."""
    fits = {
        f"{board.arena}, judged by {board.judged_by}": {
            "battles": board.battles,
            "models": len(board.rows),
            "groups": max((row.component for row in board.rows), default=0),
            "length_effect": board.length_effect,
        }
        for arena in list_arenas(platform)
        for board in fit_ratings(platform, arena.name)
    }
    return dg.MaterializeResult(metadata={"fits": fits})
