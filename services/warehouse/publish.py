"""Brings the warehouse up to date with the ledger."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pydantic import BaseModel

from resources.ledger import publication
from services.contest.standings import contest_leaderboard
from services.platform import Platform
from services.warehouse import contest_tables
from services.warehouse.schema import TABLES, warehouse_of

SOURCES: dict[str, Callable[[Platform, str], Iterable[BaseModel]]] = {
    "submissions": contest_tables.submissions,
    "stage_events": contest_tables.stage_events,
    "stress_requests": contest_tables.stress_requests,
    "stress_metrics": contest_tables.stress_metrics,
    "round_entries": contest_tables.round_entries,
    "contest_leaderboard": contest_leaderboard,
}


@dataclass(frozen=True)
class Published:
    rows: int
    partitions: list[str]


def publish(platform: Platform, name: str) -> Published:
    """Rewrites the table's partitions that are stale."""
    warehouse, table = warehouse_of(platform), TABLES[name]
    with platform.ledger.read() as db:
        stale = publication.stale(db, name)
    for partition in stale:
        warehouse.replace(table, partition, list(SOURCES[name](platform, partition)))
    if stale or not warehouse.catalog.exists():
        warehouse.refresh_catalog()
    with platform.ledger.write() as db:
        for partition, revision in stale.items():
            publication.mark_published(db, name, partition, revision)
    return Published(warehouse.row_count(table), sorted(stale))
