"""Claims on work. One row for each piece of work holds its latest attempt."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger.schema import claims, failures
from paddock.domain.scheduling.plan import Fault, Work


@dataclass(frozen=True)
class Claim:
    """One attempt at a piece of work, on the lane `device`.

    `holder` identifies the process that does the work. It is None while a run waits to be launched.
    """

    work: Work
    attempt: int
    device: str
    expires_at: datetime
    holder: str | None = None
    run_id: str | None = None


def add(db: sa.Connection, work: Work, device: str, expires_at: datetime, holder: str | None) -> Claim:
    previous = attempts(db, work)
    claim = Claim(work, previous + 1, device, expires_at, holder)
    values = {"attempt": claim.attempt, "device": device, "expires_at": expires_at, "holder": holder}
    if previous:
        db.execute(claims.update().where(*_of(work)).values(**values, run_id=None, ended_at=None))
    else:
        db.execute(claims.insert().values(**values, job=work.job, partition=work.partition, failures=0))
    return claim


def attempts(db: sa.Connection, work: Work) -> int:
    return db.scalar(sa.select(claims.c.attempt).where(*_of(work))) or 0


def live(db: sa.Connection) -> list[Claim]:
    rows = db.execute(claims.select().where(claims.c.ended_at.is_(None)))
    return [Claim(Work(r.job, r.partition), r.attempt, r.device, r.expires_at, r.holder, r.run_id) for r in rows]


def holding(db: sa.Connection, device: str) -> Claim | None:
    return next((claim for claim in live(db) if claim.device == device), None)


def update(db: sa.Connection, claim: Claim, **values: Any) -> bool:
    """Changes a claim. False once the attempt has ended, and then nothing changes."""
    unended = (*_of(claim.work), claims.c.attempt == claim.attempt, claims.c.ended_at.is_(None))
    return db.execute(claims.update().where(*unended).values(values)).rowcount == 1


def end(db: sa.Connection, claim: Claim, at: datetime, error: str | None) -> None:
    if update(db, claim, ended_at=at, error=error, failures=claims.c.failures + 1 if error else 0) and error:
        in_a_row = sa.select(claims.c.failures).where(*_of(claim.work)).scalar_subquery()
        db.execute(failures.insert().values(**asdict(claim.work), in_a_row=in_a_row, at=at, error=error))


def faults(db: sa.Connection) -> dict[Work, Fault]:
    rows = db.execute(claims.select().where(claims.c.failures > 0))
    return {
        Work(row.job, row.partition): Fault(row.failures, row.ended_at or row.expires_at, row.error) for row in rows
    }


def last_ended(db: sa.Connection, work: Work) -> datetime | None:
    ended: datetime | None = db.scalar(sa.select(claims.c.ended_at).where(*_of(work)))
    return ended


def last_job(db: sa.Connection) -> str | None:
    ended = sa.select(claims.c.job).where(claims.c.ended_at.is_not(None))
    job: str | None = db.scalar(ended.order_by(claims.c.ended_at.desc()).limit(1))
    return job


def _of(work: Work) -> tuple[sa.ColumnElement[bool], ...]:
    return claims.c.job == work.job, claims.c.partition == work.partition
