"""The warehouse gains tables of campaigns and of levels, and columns for windows and for a CPU."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    # Their stored files lack the new columns, which are null until they are written anew.
    widened = "table_name IN ('stress_requests', 'round_entries')"
    op.execute(f"UPDATE warehouse_partitions SET stale = true, revision = revision + 1 WHERE {widened}")
    for table, key, source in (("campaigns", "name", "campaigns"), ("round_levels", "id", "rounds")):
        columns = 'table_name, "partition", revision, stale'
        op.execute(f"INSERT INTO warehouse_partitions ({columns}) SELECT '{table}', {key}, 1, true FROM {source}")
