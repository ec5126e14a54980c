"""The portal's keys."""

from datetime import datetime

import sqlalchemy as sa

from paddock.adapters.ledger.schema import keys
from paddock.domain.portal.access import Key

_KEYS = sa.select(*(keys.c[name] for name in Key.model_fields)).order_by(keys.c.issued_at)
_VALID = _KEYS.where(keys.c.secret_hash == sa.bindparam("hash"), keys.c.revoked_at.is_(None))


def add(db: sa.Connection, key: Key, secret_hash: str) -> None:
    db.execute(keys.insert().values(**key.model_dump(), secret_hash=secret_hash))


def every(db: sa.Connection) -> list[Key]:
    return [Key.model_validate(row._asdict()) for row in db.execute(_KEYS)]


def valid(db: sa.Connection, secret_hash: str) -> Key | None:
    row = db.execute(_VALID, {"hash": secret_hash}).first()
    return Key.model_validate(row._asdict()) if row else None


def revoke(db: sa.Connection, key_id: str, at: datetime) -> None:
    db.execute(keys.update().where(keys.c.id == key_id, keys.c.revoked_at.is_(None)).values(revoked_at=at))
