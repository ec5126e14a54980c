"""Issuing, revoking and recognising the portal's keys."""

import secrets

from paddock.adapters.clock import now
from paddock.adapters.ledger import keys
from paddock.domain.errors import NotFound, Refused
from paddock.domain.frozen import sha256
from paddock.domain.names import submitter_name
from paddock.domain.portal.access import MAX_KEY_NAME, Key, Role
from paddock.services.platform import Platform


def issue_key(platform: Platform, name: str, role: Role) -> tuple[Key, str]:
    """The key and its secret, which cannot be had again."""
    if len(name := submitter_name(name)) > MAX_KEY_NAME or ":" in name:
        raise Refused(f'The name is "{name}". Use up to {MAX_KEY_NAME} characters, with no colon.')
    key = Key(id=secrets.token_hex(4), name=name, role=role, issued_at=now())
    secret = f"pdk_{key.id}_{secrets.token_hex(32)}"
    with platform.ledger.write() as db:
        keys.add(db, key, _hash(secret))
    return key, secret


def list_keys(platform: Platform) -> list[Key]:
    with platform.ledger.read() as db:
        return keys.every(db)


def revoke_key(platform: Platform, key_id: str) -> Key:
    with platform.ledger.write() as db:
        keys.revoke(db, key_id, now())
        if key := next((key for key in keys.every(db) if key.id == key_id), None):
            return key
    raise NotFound(f'No key has the id "{key_id[:12]}". `paddock keys list` shows them.')


def recognise(platform: Platform, secret: str) -> Key | None:
    with platform.ledger.glance() as db:
        return keys.valid(db, _hash(secret))


def _hash(secret: str) -> str:
    # A secret holds 256 random bits, so a slow or salted hash would add nothing.
    return sha256(secret.strip().encode(errors="replace"))
