"""Arenas: their models, votes and ratings."""

import sqlalchemy as sa
from alembic import op

from paddock.adapters.ledger.schema import make_append_only

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "arenas",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("pinned", sa.JSON(), nullable=False),
        sa.Column("last_battle", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "boards",
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), primary_key=True),
        sa.Column("judged_by", sa.Text(), primary_key=True),
        sa.Column("board", sa.Text(), nullable=False),
    )
    op.create_table(
        "imports",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("file_hash", sa.Text()),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("votes", sa.Text(), nullable=False),
        sa.Column("first_battle", sa.BigInteger(), nullable=False),
        sa.Column("battles", sa.BigInteger(), nullable=False),
        sa.Column("model_judged", sa.Boolean(), nullable=False),
        sa.Column("imported_at", sa.DateTime(), nullable=False),
    )
    op.create_table(
        "meetings",
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), primary_key=True),
        sa.Column("judged_by", sa.Text(), primary_key=True),
        sa.Column("model_a", sa.Text(), primary_key=True),
        sa.Column("model_b", sa.Text(), primary_key=True),
        sa.Column("battles", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.id"), primary_key=True),
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), nullable=False, index=True),
        sa.Column("stem", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("status_since", sa.DateTime(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.UniqueConstraint("stem", "version", name="one_model_a_version"),
    )
    op.create_table(
        "offers",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), nullable=False),
        sa.Column("judged_by", sa.Text(), nullable=False),
        sa.Column("model_a", sa.Text(), nullable=False),
        sa.Column("model_b", sa.Text(), nullable=False),
        sa.Column("length_a", sa.Integer(), nullable=False),
        sa.Column("length_b", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False, index=True),
        sa.Column("conversation", sa.Text()),
        sa.Column("battle_id", sa.BigInteger()),
    )
    op.create_table(
        "reported_standings",
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), primary_key=True),
        sa.Column("submission_id", sa.Text(), primary_key=True),
        sa.Column("standing", sa.JSON(), nullable=False),
    )
    op.create_table(
        "snapshots",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), nullable=False, index=True),
        sa.Column("board", sa.Text(), nullable=False),
    )
    op.create_table(
        "voids",
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
        sa.Column("voided_at", sa.DateTime(), nullable=False),
        sa.Column("reason", sa.Text()),
    )
    op.create_table(
        "votes",
        sa.Column("arena", sa.Text(), sa.ForeignKey("arenas.name"), primary_key=True),
        sa.Column("battle_id", sa.BigInteger(), primary_key=True),
        sa.Column("model_a", sa.Text(), nullable=False),
        sa.Column("model_b", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("voted_at", sa.DateTime(), nullable=False),
        sa.Column("voter", sa.Text()),
        sa.Column("length_a", sa.Integer()),
        sa.Column("length_b", sa.Integer()),
        sa.Column("conversation", sa.Text()),
    )
    op.add_column("warehouse_files", sa.Column("cursor", sa.BigInteger()))
    op.execute("""INSERT INTO arenas VALUES ('default', '{"name": "default"}', CURRENT_TIMESTAMP, '{}', 0)""")
    for table in ("votes", "imports"):
        make_append_only(op.get_bind(), table)
