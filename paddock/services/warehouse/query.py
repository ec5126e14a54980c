"""Analysts' queries."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from paddock.adapters.home import Home
from paddock.adapters.ledger import arenas, publication
from paddock.adapters.warehouse.reader import answer, catalog_stamp
from paddock.domain.arena.records import Void
from paddock.domain.errors import Refused
from paddock.services.arena.votes import RATED_TABLES
from paddock.services.platform import Platform
from paddock.services.tables.schema import TABLES, catalog_in, warehouse_of

if TYPE_CHECKING:
    from paddock.adapters.bucket import Bucket


def ensure_catalog(platform: Platform) -> None:
    """Writes a folder's catalog if there is none, or it names another folder, older tables or a file that is gone."""
    warehouse = warehouse_of(platform)
    if platform.bucket is None and catalog_stamp(warehouse.catalog.file) != warehouse.catalog.stamp:
        warehouse.refresh_catalog()


def sync_warehouse(home: Home) -> tuple[Path, int]:
    """An up-to-date catalog on this machine, and the number of files fetched for it. On S3 it needs no ledger."""
    if (settings := home.settings().s3) is None:
        ensure_catalog(Platform(home, create=False))
        return catalog_in(home.root).file, 0
    from paddock.adapters.bucket import Bucket

    return _synced(Bucket(settings), home)


def query_home(home: Home, query: str, parameters: object = None) -> AbstractContextManager[duckdb.DuckDBPyRelation]:
    return answer(sync_warehouse(home)[0], query, parameters)


def run_query(
    platform: Platform, query: str, parameters: object = None
) -> AbstractContextManager[duckdb.DuckDBPyRelation]:
    ensure_catalog(platform)
    return answer(_catalog(platform), query, parameters)


def read_published(platform: Platform, query: str, parameters: object) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns and rows. Opening the catalog is most of a small query's time, so it is mended only on a failure."""
    with suppress(Refused, duckdb.Error), answer(_catalog(platform), query, parameters) as result:
        return result.columns, result.fetchall()
    with run_query(platform, query, parameters) as result:
        return result.columns, result.fetchall()


def is_behind(platform: Platform) -> bool:
    with platform.ledger.read() as db:
        stale, known = publication.stale_tables(db) - {*RATED_TABLES, *publication.COMPARISON_TABLES}, arenas.every(db)
    # Those tables stay marked until Dagster has reported them, even where their rows are there.
    warehouse = warehouse_of(platform)
    lacks_votes = any(warehouse.cursor(TABLES["battles"], arena.name) < arena.last_battle for arena in known)
    return lacks_votes or bool(stale)


def count_votes(platform: Platform, void: Void) -> int:
    """The number of battles that a void applies to."""
    column = "voter" if void.kind == "voter" else "import_id::VARCHAR"
    query = f"SELECT count(*) FROM battles WHERE arena = ? AND {column} = ?"
    with run_query(platform, query, [void.arena, void.value]) as result:
        return int(result.fetchall()[0][0])


def _catalog(platform: Platform) -> Path:
    return _synced(platform.bucket, platform.home)[0] if platform.bucket else catalog_in(platform.home.root).file


def _synced(bucket: "Bucket", home: Home) -> tuple[Path, int]:
    from paddock.adapters.warehouse.on_s3 import sync

    return (catalog := catalog_in(home.root)).file, sync(bucket, catalog)
