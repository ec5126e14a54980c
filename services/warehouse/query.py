"""Analysts' queries."""

from contextlib import AbstractContextManager, suppress
from typing import Any

import duckdb

from domain.arena.records import Void
from domain.errors import Refused
from resources.ledger import arenas
from resources.warehouse.reader import answer, catalog_stamp
from services.arena.votes import awaits_publishing
from services.platform import Platform
from services.warehouse.schema import TABLES, warehouse_of


def ensure_catalog(platform: Platform) -> None:
    """Writes the catalog if there is none, or if it names another folder, older tables or a file that is gone."""
    warehouse = warehouse_of(platform)
    if catalog_stamp(warehouse.catalog) != warehouse.stamp:
        warehouse.refresh_catalog()


def run_query(
    platform: Platform, query: str, parameters: object = None
) -> AbstractContextManager[duckdb.DuckDBPyRelation]:
    ensure_catalog(platform)
    return answer(warehouse_of(platform).catalog, query, parameters)


def read_published(platform: Platform, query: str, parameters: object) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns and rows. Opening the catalog is most of a small query's time, so it is mended only on a failure."""
    with suppress(Refused, duckdb.Error), answer(warehouse_of(platform).catalog, query, parameters) as result:
        return result.columns, result.fetchall()
    with run_query(platform, query, parameters) as result:
        return result.columns, result.fetchall()


def is_behind(platform: Platform) -> bool:
    with platform.ledger.read() as db:
        stale, known = awaits_publishing(db), arenas.every(db)
    # The rated tables stay marked until Dagster has reported them, even where their rows are there.
    warehouse = warehouse_of(platform)
    lacks_votes = any(warehouse.cursor(TABLES["battles"], arena.name) < arena.last_battle for arena in known)
    return lacks_votes or stale


def count_votes(platform: Platform, void: Void) -> int:
    """Those that a void applies to."""
    column = "voter" if void.kind == "voter" else "import_id::VARCHAR"
    query = f"SELECT count(*) FROM battles WHERE arena = ? AND {column} = ?"
    with run_query(platform, query, [void.arena, void.value]) as result:
        return int(result.fetchall()[0][0])
