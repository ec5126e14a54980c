"""Submitted patches."""

from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger import submissions as shared
from paddock.adapters.ledger.schema import patches, records, seats, submissions
from paddock.domain.contest.records import Patch
from paddock.domain.contest.stages import NOT_JUDGED

_PATCHES = (
    sa.select(*(column for column in [*submissions.c, *patches.c] if column.name in Patch.model_fields))
    .join_from(submissions, patches)
    .order_by(patches.c.number)
)
_PLACE = (patches.c.tier, patches.c.behind, patches.c.number)


def add(db: sa.Connection, patch: Patch) -> None:
    shared.add(db, patches, "contest", patch.model_dump())
    publication.changed(db, "patches", campaign=patch.campaign, patch=patch.id)


def update(db: sa.Connection, patch_id: str, **values: Any) -> None:
    shared.update(db, patches, patch_id, values)
    publication.changed(db, "patches", campaign=(campaign := patch_id.rpartition("-p")[0]), patch=patch_id)
    if "copy_of" in values or values.get("status") == "disqualified":
        publication.changed(db, "earnings", campaign=campaign)


def get(db: sa.Connection, patch_id: str) -> Patch:
    if found := _where(db, submissions.c.id == patch_id):
        return found[0]
    raise shared.not_found(db, patch_id, "patch")


def of_campaign(db: sa.Connection, campaign: str) -> list[Patch]:
    return _where(db, patches.c.campaign == campaign)


def listed(db: sa.Connection, campaign: str, offset: int, limit: int) -> list[Patch]:
    """A page of a campaign's patches, in the leaderboard's order."""
    query = _PATCHES.where(patches.c.campaign == campaign).order_by(None).order_by(*_PLACE).offset(offset).limit(limit)
    return records(db, Patch, query)


def newest(db: sa.Connection, campaign: str, offset: int, limit: int) -> list[Patch]:
    query = _PATCHES.where(patches.c.campaign == campaign).order_by(None).order_by(patches.c.number.desc())
    return records(db, Patch, query.offset(offset).limit(limit))


def ranked(db: sa.Connection, campaign: str) -> int:
    """How many are scored. They come first in the leaderboard's order."""
    return db.scalar(sa.select(sa.func.count()).where(patches.c.campaign == campaign, patches.c.tier <= 1)) or 0


def position(db: sa.Connection, patch_id: str) -> int:
    """A patch's place in the leaderboard's order, from 1."""
    campaign, *own = db.execute(sa.select(patches.c.campaign, *_PLACE).where(patches.c.submission_id == patch_id)).one()
    ahead = (patches.c.campaign == campaign, sa.tuple_(*_PLACE) < tuple(own))
    return (db.scalar(sa.select(sa.func.count()).select_from(patches).where(*ahead)) or 0) + 1


def queue_place(db: sa.Connection, patch: Patch) -> int:
    """A patch's place among those of all campaigns that wait for a seat, by when they came, from 1."""
    ahead = (
        submissions.c.status == "pending",
        patches.c.patch_hash != "",
        submissions.c.committed_at < patch.committed_at,
        submissions.c.stage != "round_assigned",
    )
    return (db.scalar(sa.select(sa.func.count()).select_from(submissions.join(patches)).where(*ahead)) or 0) + 1


def pending(db: sa.Connection) -> list[Patch]:
    return sorted(_where(db, submissions.c.status == "pending"), key=commitment_order)


def commitment_order(patch: Patch) -> tuple[bool, int | None, int]:
    """The key that sorts a campaign's patches by commitment: by block where there is one, or else as received."""
    return patch.commit_block is None, patch.commit_block, patch.number


def same_bytes(db: sa.Connection, campaign: str, submitter: str, hotkey: str | None, patch_hash: str) -> Patch | None:
    """A patch that was withdrawn does not count, so that it can be entered again."""
    same = (patches.c.patch_hash == patch_hash, submissions.c.status != "cancelled")
    return next(iter(_where(db, *_sent_by(campaign, submitter, hotkey), *same)), None)


def same_seal(db: sa.Connection, campaign: str, submitter: str, hotkey: str | None, sealed_hash: str) -> list[Patch]:
    return _where(db, *_sent_by(campaign, submitter, hotkey), patches.c.sealed_hash == sealed_hash)


def attempts(db: sa.Connection, campaign: str, submitter: str, hotkey: str | None) -> int:
    """Those that are pending, or have had the device: for a seat, or for a build that failed."""
    excused = sa.func.coalesce(submissions.c.reason, "").startswith(NOT_JUDGED)
    seated = sa.and_(sa.exists().where(seats.c.submission_id == submissions.c.id), ~excused)
    unbuilt = sa.and_(submissions.c.status == "rejected", submissions.c.stage == "surface_ok")
    used = (*_sent_by(campaign, submitter, hotkey), sa.or_(submissions.c.status == "pending", seated, unbuilt))
    return db.scalar(sa.select(sa.func.count()).select_from(submissions.join(patches)).where(*used)) or 0


def paid_with(db: sa.Connection, payment_tx: str) -> str | None:
    patch_id: str | None = db.scalar(sa.select(patches.c.submission_id).where(patches.c.payment_tx == payment_tx))
    return patch_id


def owner_of(db: sa.Connection, campaign: str, fingerprint: str) -> Patch | None:
    return next(iter(_where(db, patches.c.campaign == campaign, patches.c.fingerprint == fingerprint)), None)


def next_number(db: sa.Connection, campaign: str) -> int:
    return (db.scalar(sa.select(sa.func.max(patches.c.number)).where(patches.c.campaign == campaign)) or 0) + 1


def _sent_by(campaign: str, submitter: str, hotkey: str | None) -> tuple[sa.ColumnElement[bool], ...]:
    """Neither another name nor another hotkey makes a new submitter."""
    signed = [patches.c.hotkey == hotkey] if hotkey else []
    return patches.c.campaign == campaign, sa.or_(submissions.c.submitter == submitter, *signed)


def _where(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Patch]:
    return records(db, Patch, _PATCHES.where(*conditions))
