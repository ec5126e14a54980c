"""The portal's keys, and invitations to get one."""

from datetime import datetime

import sqlalchemy as sa

from paddock.adapters.ledger.schema import invitations, keys, record, records
from paddock.domain.portal.access import Invitation, Key

_KEYS = sa.select(*(keys.c[name] for name in Key.model_fields)).order_by(keys.c.issued_at)
_VALID = _KEYS.where(keys.c.secret_hash == sa.bindparam("hash"), keys.c.revoked_at.is_(None))


def add(db: sa.Connection, key: Key, secret_hash: str) -> None:
    db.execute(keys.insert().values(**key.model_dump(), secret_hash=secret_hash))


def every(db: sa.Connection) -> list[Key]:
    return records(db, Key, _KEYS)


def valid(db: sa.Connection, secret_hash: str) -> Key | None:
    return record(db, Key, _VALID, hash=secret_hash)


def revoke(db: sa.Connection, key_id: str, at: datetime) -> None:
    db.execute(keys.update().where(keys.c.id == key_id, keys.c.revoked_at.is_(None)).values(revoked_at=at))


def add_invitation(db: sa.Connection, invitation: Invitation, secret_hash: str) -> None:
    db.execute(invitations.insert().values(**invitation.model_dump(), secret_hash=secret_hash))


def open_invitations(db: sa.Connection, at: datetime, secret_hash: str | None = None) -> list[Invitation]:
    query = sa.select(*(invitations.c[name] for name in Invitation.model_fields)).order_by(invitations.c.expires_at)
    query = query.where(invitations.c.secret_hash == secret_hash) if secret_hash else query
    return records(db, Invitation, query.where(invitations.c.uses_left > 0, invitations.c.expires_at > at))


def set_uses(db: sa.Connection, invitation_id: str, uses_left: int) -> None:
    db.execute(invitations.update().where(invitations.c.id == invitation_id).values(uses_left=uses_left))
