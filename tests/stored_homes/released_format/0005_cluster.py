"""Where an engine runs, who holds which device, and what the webhook has to report."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("address", "node", "gpu_model"):
        op.add_column("leases", sa.Column(name, sa.Text()))
    op.create_table(
        "holds",
        sa.Column("device", sa.Text(), primary_key=True),
        sa.Column("holder", sa.Text(), primary_key=True),
        sa.Column("gib", sa.Float()),
    )
    op.create_table(
        "failures",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("partition", sa.Text(), nullable=False),
        sa.Column("in_a_row", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
    )
    op.create_table(
        "marks",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.BigInteger(), nullable=False),
    )
    # It gains columns, which its stored files lack.
    widened = "table_name = 'round_entries'"
    op.execute(f"UPDATE warehouse_files SET retired_at = CURRENT_TIMESTAMP WHERE {widened}")
    op.execute(f"UPDATE warehouse_partitions SET stale = true, revision = revision + 1 WHERE {widened}")
