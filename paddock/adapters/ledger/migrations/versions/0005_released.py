"""The earliest format that was released. A new ledger is made from the schema, and needs no migration."""

revision = "0005"
down_revision = None
