"""The ledger's tables, and their rows as records. A change to a table needs a migration, which a test checks."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa

if TYPE_CHECKING:
    from pydantic import BaseModel

Record = TypeVar("Record", bound="BaseModel")
metadata = sa.MetaData()


class Moment(sa.TypeDecorator[datetime]):
    """A time that is stored in UTC without a zone, which is all that SQLite can do."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


def required(name: str, *args: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=False, **options)


def key(name: str, *args: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, primary_key=True)


def markdown_counts() -> list[sa.Column[Any]]:
    return [sa.Column(f"{name}_{side}", sa.Integer) for name in ("headers", "lists", "bold") for side in "ab"]


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, metadata, *parts)


campaigns = _table(
    "campaigns",
    key("name", sa.Text),
    required("manifest", sa.JSON),
    required("manifest_hash", sa.Text),
    required("baseline_image", sa.Text),
    required("opened_at", Moment),
    sa.Column("closed_at", Moment),
    sa.Column("leader_id", sa.Text),
    sa.Column("unpatched_image", sa.Text),
)

seeds = _table(
    "seeds",
    key("campaign", sa.Text, sa.ForeignKey("campaigns.name")),
    key("round_number", sa.Integer),
    required("seed", sa.Text),
)

lead_changes = _table(
    "lead_changes",
    key("id", sa.Integer),
    required("campaign", sa.Text, sa.ForeignKey("campaigns.name"), index=True),
    sa.Column("submission_id", sa.Text),
    required("at", Moment),
    sa.Column("round_id", sa.Text),
    required("reason", sa.Text),
)

payments = _table(
    "payments",
    key("tx", sa.Text),
    required("block", sa.BigInteger),
    required("amount", sa.Text),
    required("hotkey", sa.Text),
    sa.Column("index", sa.BigInteger),
    sa.Index("one_payment_a_place", "block", "index", unique=True),
)

chain_records = _table(
    "chain_records",
    key("netuid", sa.Integer),
    key("block", sa.BigInteger),
    key("position", sa.Integer),
    required("hotkey", sa.Text),
    required("text", sa.Text),
    sa.Column("submission_id", sa.Text),
    sa.Column("reason", sa.Text),
)

submissions = _table(
    "submissions",
    key("id", sa.Text),
    required("track", sa.Text),
    required("submitter", sa.Text, index=True),
    required("name", sa.Text),
    required("status", sa.Text, index=True),
    required("stage", sa.Text),
    sa.Column("reason", sa.Text),
    required("committed_at", Moment),
    required("updated_at", Moment),
    sa.Column("settled_at", Moment),
)

patches = _table(
    "patches",
    key("submission_id", sa.Text, sa.ForeignKey("submissions.id")),
    required("campaign", sa.Text, sa.ForeignKey("campaigns.name")),
    required("number", sa.Integer),
    required("patch_hash", sa.Text, index=True),
    required("size", sa.BigInteger),
    sa.Column("fingerprint", sa.Text),
    sa.Column("patched_files", sa.Text),
    sa.Column("image_digest", sa.Text),
    sa.Column("hotkey", sa.Text),
    sa.Column("signature", sa.Text),
    sa.Column("commit_block", sa.BigInteger),
    sa.Column("payment_block", sa.BigInteger),
    sa.Column("payment_tx", sa.Text, index=True, unique=True),
    required("tier", sa.Integer, server_default="3"),
    required("behind", sa.Float, server_default="0"),
    sa.Column("payment_index", sa.BigInteger),
    *(sa.Column(name, sa.Text) for name in ("sealed_hash", "salt", "url", "fetch_error", "copy_of")),
    *(sa.Column(name, Moment) for name in ("reveal_by", "fetch_at")),
    sa.Index("leaderboard_order", "campaign", "tier", "behind", "number"),
    sa.UniqueConstraint("campaign", "number", name="one_patch_a_number"),
    sa.UniqueConstraint("campaign", "fingerprint", name="one_owner_a_fingerprint"),
)

stage_events = _table(
    "stage_events",
    key("id", sa.Integer),
    required("submission_id", sa.Text, sa.ForeignKey("submissions.id"), index=True),
    required("stage", sa.Text),
    required("passed", sa.Boolean),
    required("at", Moment),
    sa.Column("round_id", sa.Text),
    sa.Column("reason", sa.Text),
    required("evidence", sa.JSON),
)

rounds = _table(
    "rounds",
    key("id", sa.Text),
    required("campaign", sa.Text, sa.ForeignKey("campaigns.name")),
    required("number", sa.Integer),
    required("opened_at", Moment),
    sa.Column("closed_at", Moment, index=True),
    required("draw", sa.Text),
    sa.Column("reference", sa.Text),
    sa.Column("leader_id", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Column("confirms", sa.Text),
    required("void", sa.Boolean, server_default=sa.false()),
    sa.Column("seed_commitment", sa.Text),
    sa.Column("seed", sa.Text),
    sa.UniqueConstraint("campaign", "number", name="one_round_a_number"),
)

seats = _table(
    "seats",
    key("round_id", sa.Text, sa.ForeignKey("rounds.id")),
    sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.id"), primary_key=True, index=True),
    required("position", sa.Integer),
    required("role", sa.Text),
    required("status", sa.Text),
    sa.Column("verdict", sa.JSON(none_as_null=True)),
    sa.Column("forcing", sa.Text),
    sa.Column("settled_at", Moment),
)

launches = _table(
    "launches",
    key("round_id", sa.Text, sa.ForeignKey("rounds.id")),
    key("submission_id", sa.Text, sa.ForeignKey("submissions.id")),
    key("attempt", sa.Integer),
    required("evidence", sa.Text),
)

leases = _table(
    "leases",
    key("owner", sa.Text),
    required("engine_id", sa.Text),
    required("device", sa.Text),
    required("image_digest", sa.Text),
    required("expires_at", Moment),
    sa.Column("keeper", sa.Text),
    sa.Column("start_seconds", sa.Float),
    sa.Column("address", sa.Text),
    sa.Column("node", sa.Text),
    sa.Column("gpu_model", sa.Text),
    sa.Column("server", sa.Text, nullable=False, server_default="vllm"),
)

holds = _table("holds", key("device", sa.Text), key("holder", sa.Text), sa.Column("gib", sa.Float))

failures = _table(
    "failures",
    key("id", sa.Integer),
    required("job", sa.Text),
    required("partition", sa.Text),
    required("in_a_row", sa.Integer),
    required("at", Moment),
    required("error", sa.Text),
)

marks = _table("marks", key("name", sa.Text), required("value", sa.BigInteger))

claims = _table(
    "claims",
    key("job", sa.Text),
    key("partition", sa.Text),
    required("attempt", sa.Integer),
    required("device", sa.Text),
    required("expires_at", Moment),
    sa.Column("ended_at", Moment, index=True),
    sa.Column("holder", sa.Text),
    sa.Column("run_id", sa.Text),
    required("failures", sa.Integer, index=True),
    sa.Column("error", sa.Text),
)

warehouse_partitions = _table(
    "warehouse_partitions",
    key("table_name", sa.Text),
    key("partition", sa.Text),
    required("revision", sa.Integer),
    required("stale", sa.Boolean, index=True),
)

warehouse_files = _table(
    "warehouse_files",
    key("path", sa.Text),
    required("table_name", sa.Text),
    required("partition", sa.Text),
    required("rows", sa.BigInteger),
    sa.Column("retired_at", Moment),
    sa.Column("cursor", sa.BigInteger),
)

arenas = _table(
    "arenas",
    key("name", sa.Text),
    required("settings", sa.JSON),
    required("created_at", Moment),
    required("pinned", sa.JSON),
    required("last_battle", sa.BigInteger),
)

imports = _table(
    "imports",
    key("id", sa.Integer),
    required("arena", sa.Text, sa.ForeignKey("arenas.name")),
    required("name", sa.Text),
    sa.Column("file_hash", sa.Text),
    required("digest", sa.Text),
    required("votes", sa.Text),
    required("first_battle", sa.BigInteger),
    required("battles", sa.BigInteger),
    required("model_judged", sa.Boolean),
    required("imported_at", Moment),
)

votes = _table(
    "votes",
    key("arena", sa.Text, sa.ForeignKey("arenas.name")),
    key("battle_id", sa.BigInteger),
    required("model_a", sa.Text),
    required("model_b", sa.Text),
    required("outcome", sa.Text),
    required("source", sa.Text),
    required("voted_at", Moment),
    sa.Column("voter", sa.Text),
    sa.Column("length_a", sa.Integer),
    sa.Column("length_b", sa.Integer),
    sa.Column("conversation", sa.Text),
    *markdown_counts(),
    sa.Column("turns", sa.Integer),
    sa.Column("tags", sa.JSON(none_as_null=True)),
    sa.Column("comment", sa.Text),
)

voids = _table(
    "voids",
    key("arena", sa.Text, sa.ForeignKey("arenas.name")),
    key("kind", sa.Text),
    key("value", sa.Text),
    required("voided_at", Moment),
    sa.Column("reason", sa.Text),
)

boards = _table(
    "boards",
    key("arena", sa.Text, sa.ForeignKey("arenas.name")),
    key("judged_by", sa.Text),
    required("board", sa.Text),
)

category_boards = _table(
    "category_boards",
    key("arena", sa.Text, sa.ForeignKey("arenas.name")),
    key("category", sa.Text),
    key("judged_by", sa.Text),
    required("battles", sa.BigInteger),
    required("voids", sa.Text),
    required("board", sa.Text),
)

snapshots = _table(
    "snapshots",
    key("id", sa.Integer),
    required("arena", sa.Text, sa.ForeignKey("arenas.name"), index=True),
    required("board", sa.Text),
)

reported_standings = _table(
    "reported_standings",
    key("arena", sa.Text, sa.ForeignKey("arenas.name")),
    key("submission_id", sa.Text),
    required("standing", sa.JSON),
)

models = _table(
    "models",
    key("submission_id", sa.Text, sa.ForeignKey("submissions.id")),
    required("arena", sa.Text, sa.ForeignKey("arenas.name"), index=True),
    required("stem", sa.Text),
    required("version", sa.Integer),
    required("status_since", Moment),
    required("spec", sa.JSON),
    required("facts", sa.JSON),
    sa.UniqueConstraint("stem", "version", name="one_model_a_version"),
)

_HELD = sa.text("conversation IS NOT NULL")
_HELD_INDEX = sa.Index("held_conversations", "expires_at", sqlite_where=_HELD)
offers = _table(
    "offers",
    key("id", sa.Text),
    required("arena", sa.Text, sa.ForeignKey("arenas.name")),
    required("judged_by", sa.Text),
    required("model_a", sa.Text),
    required("model_b", sa.Text),
    required("length_a", sa.Integer),
    required("length_b", sa.Integer),
    required("expires_at", Moment, index=True),
    sa.Column("conversation", sa.Text),
    sa.Column("battle_id", sa.BigInteger),
    *markdown_counts(),
    sa.Column("outcome", sa.Text),
    required("turns", sa.Integer, server_default="1"),
    required("is_kept", sa.Boolean, server_default=sa.true()),
    _HELD_INDEX,
)

meetings = _table(
    "meetings",
    key("arena", sa.Text, sa.ForeignKey("arenas.name")),
    key("judged_by", sa.Text),
    key("model_a", sa.Text),
    key("model_b", sa.Text),
    required("battles", sa.BigInteger),
)

keys = _table(
    "keys",
    key("id", sa.Text),
    required("name", sa.Text),
    required("role", sa.Text),
    required("secret_hash", sa.Text, index=True, unique=True),
    required("issued_at", Moment),
    sa.Column("revoked_at", Moment),
)

invitations = _table(
    "invitations",
    key("id", sa.Text),
    required("role", sa.Text),
    required("secret_hash", sa.Text),
    required("uses_left", sa.Integer),
    required("expires_at", Moment),
)

comparisons = _table("comparisons", key("id", sa.Text), required("record", sa.Text))


def records(db: sa.Connection, model: type[Record], query: sa.Executable, **parameters: object) -> list[Record]:
    return [model.model_validate(row._asdict()) for row in db.execute(query, parameters)]


def record(db: sa.Connection, model: type[Record], query: sa.Executable, **parameters: object) -> Record | None:
    return next(iter(records(db, model, query, **parameters)), None)


def create(db: sa.Connection, version: str) -> None:
    """A new ledger, which has the arena `default`."""
    if db.dialect.name == "postgresql":
        # Saying so with the index would import that dialect in every command.
        _HELD_INDEX.dialect_options["postgresql"]["where"] = _HELD
    metadata.create_all(db)
    for table in (stage_events, votes, imports):
        make_append_only(db, table.name)
    db.exec_driver_sql("""INSERT INTO arenas VALUES ('default', '{"name": "default"}', CURRENT_TIMESTAMP, '{}', 0)""")
    db.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    db.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{version}')")


def make_append_only(db: sa.Connection, table: str) -> None:
    action = f"BEGIN SELECT RAISE(ABORT, '{table} are append-only'); END"
    if db.dialect.name == "postgresql":
        db.exec_driver_sql(
            """CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' are append-only'; END $$"""
        )
        action = "FOR EACH ROW EXECUTE FUNCTION refuse_change()"
    for change in ("UPDATE", "DELETE"):
        db.exec_driver_sql(f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table} {action}")
