"""The warehouse's tables and views."""

from datetime import timedelta

from domain.contest.leaderboard import ContestRow
from resources.warehouse.store import Warehouse
from resources.warehouse.tables import Table, View
from services.platform import Platform
from services.warehouse import contest_rows

TABLES = {
    table.name: table
    for table in (
        Table("submissions", contest_rows.SubmissionRow),
        Table("stage_events", contest_rows.StageEventRow),
        Table("stress_requests", contest_rows.StressRequestRow),
        Table("stress_metrics", contest_rows.StressMetricsRow),
        Table("round_entries", contest_rows.RoundEntryRow),
        Table("contest_leaderboard", ContestRow),
    )
}
VIEWS: tuple[View, ...] = ()


def warehouse_of(platform: Platform) -> Warehouse:
    grace = timedelta(seconds=platform.home.settings().warehouse_grace_s)
    return Warehouse(platform.home.root, platform.ledger, list(TABLES.values()), VIEWS, grace)
