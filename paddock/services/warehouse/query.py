"""Analysts' queries."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import duckdb

from paddock.adapters.home import Home
from paddock.adapters.ledger import arenas, publication
from paddock.adapters.warehouse.catalog import SYNCED
from paddock.adapters.warehouse.reader import answer, catalog_stamp
from paddock.domain.arena.records import Void
from paddock.domain.errors import Refused
from paddock.services.arena.votes import RATED_TABLES
from paddock.services.platform import Platform
from paddock.services.tables.schema import TABLES, catalog_in, warehouse_of


def ensure_catalog(platform: Platform) -> None:
    """Writes a folder's catalog if there is none, or it names another folder, older tables or a file that is gone."""
    warehouse = warehouse_of(platform)
    if platform.bucket is None and catalog_stamp(warehouse.catalog.file) != warehouse.catalog.stamp:
        warehouse.refresh_catalog()


def sync_warehouse(home: Home, folder: Path | None = None) -> tuple[Path, int]:
    """An up-to-date catalog, in the home or in `folder`, and the number of files fetched. On S3 it needs no ledger."""
    if folder and not folder.is_dir():
        raise Refused(f"Make {folder} first, for those who may read it, as with `install -d -m 750 -g GROUP FOLDER`.")
    if folder and ((folder := folder.resolve()).is_relative_to(home.root) or (folder / "ledger.sqlite").exists()):
        raise Refused(f"{folder} is in a home, which is private. Name a folder of its own.")
    catalog = catalog_in(folder or home.root)
    if settings := home.settings().s3:
        from paddock.adapters.bucket import Bucket
        from paddock.adapters.warehouse.on_s3 import sync

        if folder is None:
            home.make_private()
        return catalog.file, sync(Bucket(settings), catalog)
    if folder:
        return catalog.file, warehouse_of(Platform(home, create=False)).copy_to(catalog)
    if not is_shared_copy(home):
        ensure_catalog(Platform(home, create=False))
    return catalog.file, 0


def is_shared_copy(home: Home) -> bool:
    """Whether this "home" is only a copy of another's warehouse."""
    return (home.root / "warehouse" / SYNCED).exists() and not (home.root / "ledger.sqlite").exists()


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
    catalog = catalog_in(platform.home.root)
    if platform.bucket:
        from paddock.adapters.warehouse.on_s3 import sync

        sync(platform.bucket, catalog)
    return catalog.file
