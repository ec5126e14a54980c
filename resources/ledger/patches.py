"""Patches, and their stage events."""

from typing import Any

import sqlalchemy as sa

from domain.contest.records import Patch, StageEvent
from domain.errors import NotFound
from resources.ledger.schema import patches, stage_events, submissions

_PATCHES = (
    sa.select(*(column for column in [*submissions.c, *patches.c] if column.name in Patch.model_fields))
    .join_from(submissions, patches)
    .order_by(patches.c.number)
)
_EVENTS = sa.select(*(stage_events.c[name] for name in StageEvent.model_fields)).order_by(stage_events.c.id)


def add(db: sa.Connection, patch: Patch) -> None:
    values = {**patch.model_dump(), "submission_id": patch.id, "track": "contest"}
    for table in (submissions, patches):
        db.execute(table.insert().values({name: value for name, value in values.items() if name in table.c}))


def update(db: sa.Connection, patch_id: str, **values: Any) -> None:
    for table, id_column in ((submissions, submissions.c.id), (patches, patches.c.submission_id)):
        if own := {name: value for name, value in values.items() if name in table.c}:
            db.execute(table.update().where(id_column == patch_id).values(own))


def get(db: sa.Connection, patch_id: str) -> Patch:
    if found := _where(db, submissions.c.id == patch_id):
        return found[0]
    raise NotFound(f'No submission has the id "{patch_id}". `paddock leaderboard contest` lists them.')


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


def add_event(db: sa.Connection, event: StageEvent) -> None:
    db.execute(stage_events.insert().values(event.model_dump()))


def events(db: sa.Connection, patch_id: str) -> list[StageEvent]:
    return _events(db, _EVENTS.where(stage_events.c.submission_id == patch_id))


def campaign_events(db: sa.Connection, campaign: str) -> list[StageEvent]:
    of_patch = stage_events.c.submission_id == patches.c.submission_id
    return _events(db, _EVENTS.join(patches, of_patch).where(patches.c.campaign == campaign))


def last_event_id(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.max(stage_events.c.id))) or 0


def events_after(db: sa.Connection, event_id: int) -> list[StageEvent]:
    return _events(db, _EVENTS.where(stage_events.c.id > event_id))


def _where(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Patch]:
    return [Patch.model_validate(row._asdict()) for row in db.execute(_PATCHES.where(*conditions))]


def _events(db: sa.Connection, query: sa.Executable) -> list[StageEvent]:
    return [StageEvent.model_validate(row._asdict()) for row in db.execute(query)]
