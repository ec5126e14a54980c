"""The warehouse's tables."""

from datetime import timedelta
from pathlib import Path

from paddock.adapters.warehouse.catalog import Catalog
from paddock.adapters.warehouse.store import Warehouse
from paddock.adapters.warehouse.tables import Table
from paddock.domain.arena.rows import ArenaRow
from paddock.domain.contest.chain import ChainRecord
from paddock.domain.contest.leaderboard import ContestRow
from paddock.services.platform import Platform
from paddock.services.tables import arena_rows, comparison_rows, contest_rows, shared_rows
from paddock.services.tables.views import VIEWS

_WITH_VOIDS = """
    SELECT stored.*, by_voter.value IS NOT NULL OR by_import.value IS NOT NULL AS voided
    FROM stored
    LEFT JOIN (FROM voids WHERE kind = 'voter') by_voter
        ON by_voter.arena = stored.arena AND by_voter.value = voter
    LEFT JOIN (FROM voids WHERE kind = 'import') by_import ON try_cast(by_import.value AS BIGINT) = import_id
"""
_VOIDED = {"voided": "True where the ratings leave it out."}

# A table comes after those that its query reads.
TABLES = {
    table.name: table
    for table in (
        Table("submissions", shared_rows.SubmissionRow, widened=True),
        Table("stage_events", shared_rows.StageEventRow),
        Table("stress_requests", shared_rows.StressRequestRow, widened=True),
        Table("stress_metrics", shared_rows.StressMetricsRow),
        Table("campaigns", contest_rows.CampaignRow, widened=True),
        Table("rounds", contest_rows.RoundRow),
        Table("leader_history", contest_rows.LeaderRow),
        Table("rewards", contest_rows.RewardRow),
        Table("chain_commitments", ChainRecord),
        Table("round_entries", contest_rows.RoundEntryRow, widened=True),
        Table("round_levels", contest_rows.RoundLevelRow),
        Table("contest_leaderboard", ContestRow),
        Table("comparisons", comparison_rows.ComparisonRow, widened=True),
        Table("comparison_requests", comparison_rows.ComparisonRequestRow),
        Table("tuning_trials", comparison_rows.TuningTrialRow),
        Table("latency_profiles", arena_rows.LatencyRow),
        Table("classified_replies", arena_rows.ClassifiedRow),
        Table("imports", arena_rows.ImportRow),
        Table("voids", arena_rows.VoidRow),
        Table("battles", arena_rows.BattleRow, _WITH_VOIDS, _VOIDED, widened=True),
        Table("rating_history", arena_rows.RatingHistoryRow, widened=True),
        Table("arena_leaderboard", ArenaRow, widened=True),
        Table("category_leaderboard", arena_rows.CategoryRow, widened=True),
        Table("voters", arena_rows.VoterRow),
    )
}


def catalog_in(folder: Path) -> Catalog:
    return Catalog(folder, list(TABLES.values()), VIEWS)


def warehouse_of(platform: Platform) -> Warehouse:
    if platform.warehouse:
        return platform.warehouse
    grace = timedelta(seconds=platform.home.settings().warehouse_grace_s)
    parts = (catalog_in(platform.home.root), platform.ledger, platform.locks, grace)
    if platform.bucket is None:
        return Warehouse(*parts)
    from paddock.adapters.warehouse.on_s3 import BucketWarehouse

    return BucketWarehouse(*parts, platform.bucket)
