"""Who holds which GPU. A hold outlasts its engines, since a round ends one before it starts the next."""

from collections.abc import Collection
from dataclasses import asdict

import sqlalchemy as sa

from domain.devices import Hold
from resources.ledger.schema import holds


def every(db: sa.Connection) -> list[Hold]:
    return [Hold(**row._asdict()) for row in db.execute(holds.select().order_by(holds.c.device))]


def add(db: sa.Connection, added: Collection[Hold]) -> None:
    if added:
        db.execute(holds.insert(), [asdict(hold) for hold in added])


def keep_only(db: sa.Connection, holders: Collection[str]) -> None:
    db.execute(holds.delete().where(holds.c.holder.not_in(holders)))
