"""Leases. An engine lives only as long as its lease."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger.schema import leases

TERM = timedelta(seconds=90)


@dataclass(frozen=True)
class Lease:
    """An engine's permission to run. `keeper` identifies the process that watches it, or its pod.

    `address` is a pod's URL. `start_seconds` is set once the engine has answered. `server` names its kind.
    """

    owner: str
    engine_id: str
    device: str
    image_digest: str
    expires_at: datetime
    keeper: str | None = None
    start_seconds: float | None = None
    address: str | None = None
    node: str | None = None
    gpu_model: str | None = None
    server: str = ""


def add(db: sa.Connection, lease: Lease) -> None:
    db.execute(leases.insert().values(asdict(lease)))


def every(db: sa.Connection) -> list[Lease]:
    return [Lease(**row._asdict()) for row in db.execute(leases.select())]


def update(db: sa.Connection, engine_id: str, **values: Any) -> None:
    db.execute(leases.update().where(leases.c.engine_id == engine_id).values(values))


def renew_all(db: sa.Connection) -> None:
    db.execute(leases.update().values(expires_at=now() + TERM))


def remove(db: sa.Connection, engine_id: str) -> None:
    db.execute(leases.delete().where(leases.c.engine_id == engine_id))
