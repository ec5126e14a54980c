"""Brings the warehouse up to date with the ledger."""

from collections.abc import Callable, Iterable

from pydantic import BaseModel

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.publication import ARENA_PARTITION, COMPARISON_TABLES, MODEL_PARTITION
from paddock.services.arena.ratings import fit_ratings
from paddock.services.arena.standings import arena_leaderboard
from paddock.services.arena.voters import write_voters
from paddock.services.arena.votes import RATED_TABLES
from paddock.services.contest.rewards import reward_rows
from paddock.services.contest.standings import contest_leaderboard
from paddock.services.platform import Platform
from paddock.services.tables.growing_tables import append_battles, append_history
from paddock.services.tables.schema import TABLES, warehouse_of
from paddock.services.warehouse import arena_tables, comparison_tables, contest_tables

# By the start of a partition's name, which tells the tracks apart in a table that both fill.
_SOURCES: dict[str, dict[str, Callable[[Platform, str], Iterable[BaseModel]]]] = {
    "submissions": {"": contest_tables.submissions, ARENA_PARTITION: arena_tables.model_submissions},
    "stage_events": {"": contest_tables.stage_events, ARENA_PARTITION: arena_tables.stage_events},
    "stress_requests": {"": contest_tables.stress_requests, MODEL_PARTITION: arena_tables.stress_requests},
    "stress_metrics": {"": contest_tables.stress_metrics, MODEL_PARTITION: arena_tables.stress_metrics},
    "campaigns": {"": contest_tables.campaign_rules},
    "rounds": {"": contest_tables.rounds_held},
    "leader_history": {"": contest_tables.leader_history},
    "rewards": {"": reward_rows},
    "chain_commitments": {"": contest_tables.chain_commitments},
    "round_entries": {"": contest_tables.round_entries},
    "round_levels": {"": contest_tables.round_levels},
    "contest_leaderboard": {"": contest_leaderboard},
    "comparisons": {"": comparison_tables.comparisons},
    "comparison_requests": {"": comparison_tables.comparison_requests},
    "tuning_trials": {"": comparison_tables.tuning_trials},
    "latency_profiles": {MODEL_PARTITION: arena_tables.latency_profiles},
    "classified_replies": {MODEL_PARTITION: arena_tables.classified_replies},
    "imports": {"": arena_tables.imports},
    "voids": {"": arena_tables.voids},
    "arena_leaderboard": {"": arena_leaderboard},
    "category_leaderboard": {"": arena_tables.category_leaderboard},
}
# These are too large to pass through a list of rows.
_OWN_WRITERS = {"battles": append_battles, "rating_history": append_history, "voters": write_voters}


def publish(platform: Platform, name: str, partition: str | None = None) -> list[str]:
    """Writes one partition of the table anew, or else those that are stale. Returns those that it wrote."""
    warehouse, stale = warehouse_of(platform), stale_partitions(platform, name)
    wanted = list(stale) if partition is None else [partition]
    for each in wanted:
        _write(platform, name, each)
    if wanted or not (platform.bucket or warehouse.catalog.file.exists()):
        warehouse.refresh_catalog()
    with platform.ledger.write() as db:
        for each in stale.keys() & wanted:
            publication.mark_published(db, name, each, stale[each])
    return sorted(wanted)


def rows_and_revision(platform: Platform, name: str, partition: str) -> tuple[int, int]:
    """A partition's number of rows, and how often the records behind it have changed."""
    with platform.ledger.read() as db:
        files = publication.live_files(db, name, partition)
        return sum(file.rows for file in files), publication.revision_of(db, name, partition)


def refresh_ratings(platform: Platform, arena: str) -> None:
    """Takes new votes to the leaderboard at once, without Dagster. The next run of `rate` still reports them."""
    fit_ratings(platform, arena)
    for name in RATED_TABLES:
        if name != "battles" and arena in stale_partitions(platform, name):
            _write(platform, name, arena)
    warehouse_of(platform).refresh_catalog()


def refresh_battles(platform: Platform, arena: str) -> None:
    """Makes the newest votes readable in the table `battles`, and fits nothing."""
    append_battles(platform, arena)
    warehouse_of(platform).refresh_catalog()


def write_comparison(platform: Platform, comparison_id: str) -> None:
    """Makes it readable at once, without Dagster. The next run of `publish` still reports it."""
    for name in COMPARISON_TABLES:
        _write(platform, name, comparison_id)
    warehouse_of(platform).refresh_catalog()


def stale_partitions(platform: Platform, name: str) -> dict[str, int]:
    with platform.ledger.read() as db:
        return publication.stale(db, name)


def _write(platform: Platform, name: str, partition: str) -> None:
    if name in _OWN_WRITERS:
        _OWN_WRITERS[name](platform, partition)
    else:
        kind, dot, key = partition.rpartition(".")
        warehouse_of(platform).replace(TABLES[name], partition, lambda: list(_SOURCES[name][kind + dot](platform, key)))
