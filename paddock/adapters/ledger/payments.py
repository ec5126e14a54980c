"""The operator's records of payments. Only a missing index is ever filled in."""

import sqlalchemy as sa

from paddock.adapters.ledger.schema import payments, records
from paddock.domain.contest.payments import Payment, place_of

# Building a statement costs more than running it, and an import runs these for every row.
_ADD = payments.insert()
_NAMED, _IN_BLOCK = (payments.select().where(payments.c[name] == sa.bindparam("value")) for name in ("tx", "block"))


def add(db: sa.Connection, payment: Payment) -> None:
    db.execute(_ADD, payment.model_dump(mode="json"))


def set_index(db: sa.Connection, tx: str, index: int) -> None:
    db.execute(payments.update().where(payments.c.tx == tx).values(index=index))


def find(db: sa.Connection, tx: str) -> Payment | None:
    """By its hash, or by BLOCK-INDEX."""
    found = records(db, Payment, _NAMED, value=tx)
    if not found and (place := place_of(tx)):
        found = [each for each in in_block(db, place[0]) if each.index == place[1]]
    return next(iter(found), None)


def in_block(db: sa.Connection, block: int) -> list[Payment]:
    return records(db, Payment, _IN_BLOCK, value=block)
