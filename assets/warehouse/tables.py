"""The tables at the end of the graph."""

from collections.abc import Sequence

import dagster as dg
from pydantic import BaseModel

from dagster_project.assets.arena.ratings import battles, ratings
from dagster_project.assets.arena.serving import family_friendly_score, latency_profile
from dagster_project.assets.arena.serving import stress_metrics as stress_check
from dagster_project.assets.contest.judging import round_result, stress_metrics, verdict
from dagster_project.assets.partitions import (
    arenas,
    campaigns,
    campaigns_and_arenas,
    comparisons,
    models,
    rounds,
    rounds_and_models,
    subnets,
)
from dagster_project.assets.sources import campaign, chain, comparison, model_status
from dagster_project.assets.table import table_asset
from paddock.services.arena import standings
from paddock.services.contest.standings import leaderboard_page
from paddock.services.platform import Platform
from paddock.services.warehouse import arena_tables

TOP = 10


def _best_patches(platform: Platform, campaign: str) -> dg.TableMetadataValue:
    rows = leaderboard_page(platform, campaign, limit=TOP).items
    return _table(rows, "rank submission_id submitter status leader score score_low score_high")


def _best_models(platform: Platform, arena: str) -> dg.TableMetadataValue:
    rows = standings.arena_leaderboard(platform, arena, TOP)
    return _table(rows, "judged_by rank submission_id celo_rating rating_low rating_high num_battles")


def _best_by_category(platform: Platform, arena: str) -> dg.TableMetadataValue:
    rows = sorted(arena_tables.category_leaderboard(platform, arena), key=lambda row: (row.component, row.rank))
    return _table(rows[:TOP], "category judged_by rank submission_id celo_rating rating_low rating_high num_battles")


def _table(rows: Sequence[BaseModel], columns: str) -> dg.TableMetadataValue:
    def text(value: object) -> str:
        return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    records = [dg.TableRecord({name: text(getattr(row, name)) for name in columns.split()}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in columns.split()]))


contest_leaderboard = table_asset("contest_leaderboard", [verdict, round_result], "contest", campaigns, _best_patches)
arena_leaderboard = table_asset(
    "arena_leaderboard", [ratings, model_status, family_friendly_score], "arena", arenas, _best_models
)
rating_history = table_asset("rating_history", [ratings], partitions=arenas)
category_leaderboard = table_asset("category_leaderboard", [ratings], "arena", arenas, _best_by_category)
voters = table_asset("voters", [battles], "arena", arenas)

_EVERY_STAGE: list[dg.AssetsDefinition | dg.AssetSpec] = [verdict, family_friendly_score, model_status]
published = [
    table_asset("submissions", _EVERY_STAGE, partitions=campaigns_and_arenas),
    table_asset("stage_events", _EVERY_STAGE, partitions=campaigns_and_arenas),
    table_asset("stress_requests", [stress_metrics, stress_check], partitions=rounds_and_models),
    table_asset("stress_metrics", [stress_metrics, stress_check], partitions=rounds_and_models),
    table_asset("campaigns", [campaign]),
    table_asset("rounds", [round_result]),
    table_asset("leader_history", [round_result]),
    table_asset("rewards", [round_result], "contest"),
    table_asset("chain_commitments", [chain], partitions=subnets),
    table_asset("round_entries", [round_result], partitions=rounds),
    table_asset("round_levels", [verdict], partitions=rounds),
    table_asset("comparisons", [comparison], partitions=comparisons),
    table_asset("comparison_requests", [comparison], partitions=comparisons),
    table_asset("tuning_trials", [comparison], partitions=comparisons),
    table_asset("latency_profiles", [latency_profile], partitions=models),
    table_asset("classified_replies", [family_friendly_score], partitions=models),
]
