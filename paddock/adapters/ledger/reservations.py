"""Who has reserved which GPU. A reservation outlasts its engines, since a round ends one before it starts the next."""

from collections.abc import Collection
from dataclasses import asdict

import sqlalchemy as sa

from paddock.adapters.ledger.schema import holds
from paddock.domain.scheduling.devices import Reservation


def every(db: sa.Connection) -> list[Reservation]:
    return [Reservation(**row._asdict()) for row in db.execute(holds.select().order_by(holds.c.device))]


def add(db: sa.Connection, added: Collection[Reservation]) -> None:
    if added:
        db.execute(holds.insert(), [asdict(hold) for hold in added])


def keep_only(db: sa.Connection, holders: Collection[str]) -> None:
    db.execute(holds.delete().where(holds.c.holder.not_in(holders)))
