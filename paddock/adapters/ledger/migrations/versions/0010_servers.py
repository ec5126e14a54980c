"""Which kind of engine a lease is for."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("leases", sa.Column("server", sa.Text(), nullable=False, server_default="vllm"))
