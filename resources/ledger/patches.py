"""Submitted patches."""

from typing import Any

import sqlalchemy as sa

from domain.contest.records import Patch
from resources.ledger import submissions as shared
from resources.ledger.schema import patches, submissions

_PATCHES = (
    sa.select(*(column for column in [*submissions.c, *patches.c] if column.name in Patch.model_fields))
    .join_from(submissions, patches)
    .order_by(patches.c.number)
)


def add(db: sa.Connection, patch: Patch) -> None:
    shared.add(db, patches, "contest", patch.model_dump())


def update(db: sa.Connection, patch_id: str, **values: Any) -> None:
    shared.update(db, patches, patch_id, values)


def get(db: sa.Connection, patch_id: str) -> Patch:
    if found := _where(db, submissions.c.id == patch_id):
        return found[0]
    raise shared.not_found(db, patch_id, "patch")


def of_campaign(db: sa.Connection, campaign: str) -> list[Patch]:
    return _where(db, patches.c.campaign == campaign)


def pending(db: sa.Connection) -> list[Patch]:
    """Within a campaign, in order of commitment."""
    return _where(db, submissions.c.status == "pending")


def same_bytes(db: sa.Connection, campaign: str, submitter: str, patch_hash: str) -> Patch | None:
    same = (patches.c.campaign == campaign, submissions.c.submitter == submitter, patches.c.patch_hash == patch_hash)
    return next(iter(_where(db, *same)), None)


def owner_of(db: sa.Connection, campaign: str, fingerprint: str) -> Patch | None:
    return next(iter(_where(db, patches.c.campaign == campaign, patches.c.fingerprint == fingerprint)), None)


def next_number(db: sa.Connection, campaign: str) -> int:
    return (db.scalar(sa.select(sa.func.max(patches.c.number)).where(patches.c.campaign == campaign)) or 0) + 1


def _where(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Patch]:
    return [Patch.model_validate(row._asdict()) for row in db.execute(_PATCHES.where(*conditions))]
