"""The comparisons that were kept. Each one's record is an object, and is never changed."""

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import comparisons


def next_id(db: sa.Connection, kind: str) -> str:
    return f"{kind}-{(db.scalar(sa.select(sa.func.count()).select_from(comparisons)) or 0) + 1}"


def add(db: sa.Connection, comparison_id: str, record: str) -> None:
    db.execute(comparisons.insert().values(id=comparison_id, record=record))
    publication.changed(db, "comparisons", comparison=comparison_id)


def find(db: sa.Connection, comparison_id: str) -> str | None:
    record: str | None = db.scalar(sa.select(comparisons.c.record).where(comparisons.c.id == comparison_id))
    return record
