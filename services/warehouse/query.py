"""Analysts' queries."""

from contextlib import AbstractContextManager

import duckdb

from resources.warehouse.reader import answer, catalog_stamp
from services.platform import Platform
from services.warehouse.schema import warehouse_of


def ensure_catalog(platform: Platform) -> None:
    """Writes the catalog if there is none, or if it names another folder, older tables or a file that is gone."""
    warehouse = warehouse_of(platform)
    if catalog_stamp(warehouse.catalog) != warehouse.stamp:
        warehouse.refresh_catalog()


def run_query(platform: Platform, query: str) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
    ensure_catalog(platform)
    return answer(warehouse_of(platform).catalog, query)
