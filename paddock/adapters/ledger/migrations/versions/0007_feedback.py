"""A battle's turns, Markdown, tags and comment, and the ratings of each category."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table in ("votes", "offers"):
        for name in ("headers_a", "headers_b", "lists_a", "lists_b", "bold_a", "bold_b"):
            op.add_column(table, sa.Column(name, sa.Integer()))
    op.add_column("votes", sa.Column("turns", sa.Integer()))
    op.add_column("votes", sa.Column("tags", sa.JSON(none_as_null=True)))
    op.add_column("votes", sa.Column("comment", sa.Text()))
    op.add_column("offers", sa.Column("outcome", sa.Text()))
    op.add_column("offers", sa.Column("turns", sa.Integer(), nullable=False, server_default="1"))
    # Until now an open battle had its conversation only where the arena keeps them.
    op.add_column("offers", sa.Column("is_kept", sa.Boolean(), nullable=False, server_default=sa.true()))
    held = sa.text("conversation IS NOT NULL")
    op.create_index("held_conversations", "offers", ["expires_at"], sqlite_where=held, postgresql_where=held)
    op.create_table(
        "category_boards",
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), primary_key=True),
        sa.Column("category", sa.Text(), primary_key=True),
        sa.Column("judged_by", sa.Text(), primary_key=True),
        sa.Column("battles", sa.BigInteger(), nullable=False),
        sa.Column("voids", sa.Text(), nullable=False),
        sa.Column("board", sa.Text(), nullable=False),
    )
    # The voters of the votes so far are screened by the next run.
    op.execute(
        """INSERT INTO warehouse_partitions (table_name, "partition", revision, stale)
        SELECT 'voters', name, 1, true FROM arenas WHERE last_battle > 0"""
    )
