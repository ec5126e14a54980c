"""Sealed entries, payments by block and index, and what was read from a chain."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("payments", sa.Column("index", sa.BigInteger()))
    op.create_index("one_payment_a_place", "payments", ["block", "index"], unique=True)
    op.add_column("patches", sa.Column("payment_index", sa.BigInteger()))
    for name in ("sealed_hash", "salt", "url", "fetch_error", "copy_of"):
        op.add_column("patches", sa.Column(name, sa.Text()))
    for name in ("reveal_by", "fetch_at"):
        op.add_column("patches", sa.Column(name, sa.DateTime()))
    op.create_table(
        "chain_records",
        sa.Column("netuid", sa.Integer(), primary_key=True),
        sa.Column("block", sa.BigInteger(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("hotkey", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("submission_id", sa.Text()),
        sa.Column("reason", sa.Text()),
    )
    columns = 'table_name, "partition", revision, stale'
    op.execute(f"INSERT INTO warehouse_partitions ({columns}) SELECT 'rewards', name, 1, true FROM campaigns")
