"""What the migrations cannot say in one dialect."""

from alembic import op

_REFUSAL = """CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' are append-only'; END $$"""


def make_append_only(table: str) -> None:
    action = f"BEGIN SELECT RAISE(ABORT, '{table} are append-only'); END"
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_REFUSAL)
        action = "FOR EACH ROW EXECUTE FUNCTION refuse_change()"
    for change in ("UPDATE", "DELETE"):
        op.execute(f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table} {action}")
