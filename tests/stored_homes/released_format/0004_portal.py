"""The portal's keys, and each patch's place on its leaderboard."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "keys",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False, index=True, unique=True),
        sa.Column("issued_at", sa.DateTime(), nullable=False),
        sa.Column("revoked_at", sa.DateTime()),
    )
    op.add_column("patches", sa.Column("tier", sa.Integer(), nullable=False, server_default="3"))
    op.add_column("patches", sa.Column("behind", sa.Float(), nullable=False, server_default="0"))
    op.create_index("leaderboard_order", "patches", ["campaign", "tier", "behind", "number"])
    db = op.get_bind()
    verdicts = db.exec_driver_sql(
        """SELECT submissions.id, submissions.status, campaigns.leader_id, CAST(verdict AS TEXT)
        FROM seats JOIN rounds ON rounds.id = round_id JOIN campaigns ON campaigns.name = campaign
        JOIN submissions ON submissions.id = submission_id
        WHERE verdict IS NOT NULL AND (NOT void OR seats.status = 'disqualified') ORDER BY number"""
    )
    for patch_id, status, leader_id, verdict in verdicts.all():
        score = json.loads(verdict)["score"]
        tier = 0 if patch_id == leader_id else 1 if status == "scored" else 2 if score else 3
        place = {"id": patch_id, "tier": tier, "behind": -score["value"] if score else 0}
        db.execute(sa.text("UPDATE patches SET tier = :tier, behind = :behind WHERE submission_id = :id"), place)
