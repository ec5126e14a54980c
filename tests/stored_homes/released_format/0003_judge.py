"""Confirmations, void rounds, committed seeds, the leader's history, signatures and payments."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_WIDENED = "('submissions', 'stress_requests', 'round_entries', 'contest_leaderboard')"


def upgrade() -> None:
    op.add_column("campaigns", sa.Column("unpatched_image", sa.Text()))
    for name in ("hotkey", "signature", "payment_tx"):
        op.add_column("patches", sa.Column(name, sa.Text()))
    for name in ("commit_block", "payment_block"):
        op.add_column("patches", sa.Column(name, sa.BigInteger()))
    op.create_index("ix_patches_payment_tx", "patches", ["payment_tx"], unique=True)
    for name in ("confirms", "seed_commitment", "seed"):
        op.add_column("rounds", sa.Column(name, sa.Text()))
    op.add_column("rounds", sa.Column("void", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "payments",
        sa.Column("tx", sa.Text(), primary_key=True),
        sa.Column("block", sa.BigInteger(), nullable=False),
        sa.Column("amount", sa.Text(), nullable=False),
        sa.Column("hotkey", sa.Text(), nullable=False),
    )
    _add_seeds()
    _add_lead_changes()
    _republish()


def _add_seeds() -> None:
    seeds = op.create_table(
        "seeds",
        sa.Column("campaign", sa.Text(), sa.ForeignKey("campaigns.name"), primary_key=True),
        sa.Column("round_number", sa.Integer(), primary_key=True),
        sa.Column("seed", sa.Text(), nullable=False),
    )
    held = "SELECT name, count(rounds.id) FROM campaigns LEFT JOIN rounds ON campaign = name GROUP BY name"
    for name, count in op.get_bind().exec_driver_sql(held).all():
        op.execute(seeds.insert().values(campaign=name, round_number=count + 1, seed=secrets.token_hex(32)))


def _add_lead_changes() -> None:
    op.create_table(
        "lead_changes",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("campaign", sa.Text(), sa.ForeignKey("campaigns.name"), nullable=False, index=True),
        sa.Column("submission_id", sa.Text()),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("round_id", sa.Text()),
        sa.Column("reason", sa.Text(), nullable=False),
    )
    op.execute(
        """INSERT INTO lead_changes (campaign, submission_id, at, round_id, reason)
        SELECT campaign, leader_id, closed_at, id, reason FROM (
            SELECT *, lag(leader_id) OVER (PARTITION BY campaign ORDER BY number) AS earlier
            FROM rounds WHERE closed_at IS NOT NULL
        ) AS closed WHERE coalesce(leader_id, '') <> coalesce(earlier, '') ORDER BY closed_at"""
    )


def _republish() -> None:
    """Some tables have gained columns, which their stored files lack, and some are new."""
    op.execute(f"UPDATE warehouse_files SET retired_at = CURRENT_TIMESTAMP WHERE table_name IN {_WIDENED}")
    op.execute(f"UPDATE warehouse_partitions SET stale = true, revision = revision + 1 WHERE table_name IN {_WIDENED}")
    for table in ("rounds", "leader_history"):
        op.execute(f"INSERT INTO warehouse_partitions SELECT '{table}', name, 1, true FROM campaigns")
