"""The operator's records of payments. They are never changed."""

import sqlalchemy as sa

from paddock.adapters.ledger.schema import payments
from paddock.domain.contest.payments import Payment


def add(db: sa.Connection, payment: Payment) -> None:
    db.execute(payments.insert().values(payment.model_dump(mode="json")))


def find(db: sa.Connection, tx: str) -> Payment | None:
    row = db.execute(payments.select().where(payments.c.tx == tx)).first()
    return Payment.model_validate(row._asdict()) if row else None
