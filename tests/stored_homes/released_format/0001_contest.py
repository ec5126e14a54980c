"""The contest, the claims on work, and the warehouse's list of files."""

import sqlalchemy as sa
from alembic import op

from paddock.adapters.ledger.schema import make_append_only

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "campaigns",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("manifest", sa.JSON(), nullable=False),
        sa.Column("manifest_hash", sa.Text(), nullable=False),
        sa.Column("baseline_image", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.DateTime(), nullable=False),
        sa.Column("closed_at", sa.DateTime()),
        sa.Column("leader_id", sa.Text()),
    )
    op.create_table(
        "claims",
        sa.Column("job", sa.Text(), primary_key=True),
        sa.Column("partition", sa.Text(), primary_key=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("ended_at", sa.DateTime(), index=True),
        sa.Column("holder", sa.Text()),
        sa.Column("run_id", sa.Text()),
        sa.Column("failures", sa.Integer(), nullable=False, index=True),
        sa.Column("error", sa.Text()),
    )
    op.create_table(
        "leases",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("engine_id", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("image_digest", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("keeper", sa.Text()),
        sa.Column("start_seconds", sa.Float()),
    )
    op.create_table(
        "submissions",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("track", sa.Text(), nullable=False),
        sa.Column("submitter", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False, index=True),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("committed_at", sa.DateTime(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("settled_at", sa.DateTime()),
    )
    op.create_table(
        "warehouse_files",
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("table_name", sa.Text(), nullable=False),
        sa.Column("partition", sa.Text(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("retired_at", sa.DateTime()),
    )
    op.create_table(
        "warehouse_partitions",
        sa.Column("table_name", sa.Text(), primary_key=True),
        sa.Column("partition", sa.Text(), primary_key=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("stale", sa.Boolean(), nullable=False, index=True),
    )
    op.create_table(
        "patches",
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.id"), primary_key=True),
        sa.Column("campaign", sa.Text(), sa.ForeignKey("campaigns.name"), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("patch_hash", sa.Text(), nullable=False, index=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("patched_files", sa.Text()),
        sa.Column("image_digest", sa.Text()),
        sa.UniqueConstraint("campaign", "fingerprint", name="one_owner_a_fingerprint"),
        sa.UniqueConstraint("campaign", "number", name="one_patch_a_number"),
    )
    op.create_table(
        "rounds",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("campaign", sa.Text(), sa.ForeignKey("campaigns.name"), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("opened_at", sa.DateTime(), nullable=False),
        sa.Column("closed_at", sa.DateTime(), index=True),
        sa.Column("draw", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text()),
        sa.Column("leader_id", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.UniqueConstraint("campaign", "number", name="one_round_a_number"),
    )
    op.create_table(
        "stage_events",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.id"), nullable=False, index=True),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("round_id", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("evidence", sa.JSON(), nullable=False),
    )
    op.create_table(
        "launches",
        sa.Column("round_id", sa.Text(), sa.ForeignKey("rounds.id"), primary_key=True),
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.id"), primary_key=True),
        sa.Column("attempt", sa.Integer(), primary_key=True),
        sa.Column("evidence", sa.Text(), nullable=False),
    )
    op.create_table(
        "seats",
        sa.Column("round_id", sa.Text(), sa.ForeignKey("rounds.id"), primary_key=True),
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.id"), primary_key=True, index=True),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("verdict", sa.JSON(none_as_null=True)),
        sa.Column("forcing", sa.Text()),
        sa.Column("settled_at", sa.DateTime()),
    )
    make_append_only(op.get_bind(), "stage_events")
