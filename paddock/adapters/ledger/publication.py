"""Which files make up the warehouse, and which of its partitions lag behind the ledger."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa

from paddock.adapters.ledger.schema import patches, submissions
from paddock.adapters.ledger.schema import warehouse_files as files
from paddock.adapters.ledger.schema import warehouse_partitions as partitions

# A table that both tracks fill tells their partitions apart by these prefixes.
ARENA_PARTITION, MODEL_PARTITION = "arena.", "model."
# These are no tables, and lag like one until Dagster has been told: by a run, of a patch's standing, and at once, of
# any submission's status.
STANDING, STATUS = "standing", "status"
COMPARISON_TABLES = ("comparisons", "comparison_requests", "tuning_trials")

# The edges into the warehouse: for each kind of record, the partitions of the tables that are made from it.
FEEDS: dict[str, dict[str, tuple[str, ...]]] = {
    "campaigns": {"{campaign}": ("campaigns", "rewards")},
    "chain_records": {"{netuid}": ("chain_commitments",)},
    "earnings": {"{campaign}": ("rewards",)},
    "submissions": {"{submission}": (STATUS,)},
    "patches": {"{campaign}": ("submissions", "stage_events", "contest_leaderboard"), "{patch}": (STANDING,)},
    "lead_changes": {"{campaign}": ("leader_history", "contest_leaderboard")},
    "rounds": {"{campaign}": ("rounds", "contest_leaderboard"), "{round}": ("round_entries",)},
    "seats": {"{campaign}": ("contest_leaderboard",), "{round}": ("round_entries", "round_levels")},
    "launches": {"{round}": ("stress_requests", "stress_metrics")},
    "comparisons": {"{comparison}": COMPARISON_TABLES},
    "arenas": {"{arena}": ("arena_leaderboard",)},
    "models": {"{arena}": ("arena_leaderboard",), ARENA_PARTITION + "{arena}": ("submissions", "stage_events")},
    "model_facts": {
        MODEL_PARTITION + "{model}": ("stress_requests", "stress_metrics", "latency_profiles", "classified_replies"),
    },
    "votes": {"{arena}": ("battles",)},
    "imports": {"{arena}": ("imports", "battles")},
    "voids": {"{arena}": ("voids", "battles")},
    "battles": {"{arena}": ("arena_leaderboard", "rating_history", "voters")},
    "boards": {"{arena}": ("arena_leaderboard", "rating_history", "voters")},
    "category_boards": {"{arena}": ("category_leaderboard",)},
}


@dataclass(frozen=True)
class TableFile:
    """One Parquet file. In a table that only grows, `cursor` is the highest id that it accounts for."""

    path: str
    table_name: str
    partition: str
    rows: int
    retired_at: datetime | None = None
    cursor: int | None = None


# Building a statement costs more than running it, and this one runs for every vote.
_BUMP = (
    partitions.update()
    .where(partitions.c.table_name == sa.bindparam("name"), partitions.c.partition == sa.bindparam("part"))
    .values(revision=partitions.c.revision + 1, stale=True)
)


def changed(db: sa.Connection, records: str, **keys: str) -> None:
    """Marks as stale what is made from these records. The ledger's own writers call it, so no service has to."""
    for partition, tables in FEEDS[records].items():
        mark_stale(db, tables, partition.format(**keys))


def mark_stale(db: sa.Connection, tables: Sequence[str], partition: str) -> None:
    if db.execute(_BUMP, [{"name": table, "part": partition} for table in tables]).rowcount < len(tables):
        known = set(db.scalars(sa.select(partitions.c.table_name).where(partitions.c.partition == partition)))
        for table in set(tables) - known:
            db.execute(partitions.insert().values(table_name=table, partition=partition, revision=1, stale=True))


def mark_published(db: sa.Connection, table: str, partition: str, revision: int) -> None:
    """Marks a partition as up to date, unless it changed while it was being written."""
    db.execute(partitions.update().where(*_of(table, partition), partitions.c.revision == revision).values(stale=False))
    if table == "battles":
        changed(db, "battles", arena=partition)


def mark_all_stale(db: sa.Connection) -> None:
    db.execute(partitions.update().where(partitions.c.table_name != STATUS).values(stale=True))
    for patch_id in db.scalars(sa.select(patches.c.submission_id)).all():
        mark_stale(db, [STANDING], patch_id)


def revision_of(db: sa.Connection, table: str, partition: str) -> int:
    """How often the records behind a partition have changed."""
    return db.scalar(sa.select(partitions.c.revision).where(*_of(table, partition))) or 0


def stale(db: sa.Connection, table: str) -> dict[str, int]:
    """Each stale partition's revision."""
    rows = db.execute(partitions.select().where(partitions.c.stale, partitions.c.table_name == table))
    return {row.partition: row.revision for row in rows}


def latest_statuses(db: sa.Connection, limit: int) -> dict[str, int]:
    """The revisions of the stale statuses whose submissions changed last."""
    query = sa.select(partitions.c.partition, partitions.c.revision).join(
        submissions, submissions.c.id == partitions.c.partition
    )
    query = query.where(partitions.c.stale, partitions.c.table_name == STATUS)
    return dict(db.execute(query.order_by(submissions.c.updated_at.desc()).limit(limit)).all())


def stale_tables(db: sa.Connection) -> set[str]:
    return set(db.scalars(sa.select(partitions.c.table_name).where(partitions.c.stale).distinct())) - {STANDING, STATUS}


def every_file(db: sa.Connection) -> list[TableFile]:
    return [TableFile(**row._asdict()) for row in db.execute(files.select().order_by(files.c.path))]


def live_files(db: sa.Connection, table: str, partition: str) -> list[TableFile]:
    live = (files.c.table_name == table, files.c.partition == partition, files.c.retired_at.is_(None))
    return [TableFile(**row._asdict()) for row in db.execute(files.select().where(*live).order_by(files.c.path))]


def row_count(db: sa.Connection, table: str) -> int:
    live = (files.c.table_name == table, files.c.retired_at.is_(None))
    return int(db.scalar(sa.select(sa.func.sum(files.c.rows)).where(*live)) or 0)


def add_file(db: sa.Connection, file: TableFile) -> None:
    db.execute(files.insert().values(asdict(file)))


def retire_files(db: sa.Connection, retired: Iterable[TableFile], at: datetime) -> None:
    db.execute(files.update().where(files.c.path.in_([file.path for file in retired])).values(retired_at=at))


def forget_files(db: sa.Connection, forgotten: Iterable[TableFile]) -> None:
    db.execute(files.delete().where(files.c.path.in_([file.path for file in forgotten])))


def _of(table: str, partition: str) -> tuple[sa.ColumnElement[bool], ...]:
    return partitions.c.table_name == table, partitions.c.partition == partition
