"""What the submissions of both tracks share: a status, and stage events. `own` is the track's table."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import models, patches, records, stage_events, submissions
from paddock.domain.errors import NotFound
from paddock.domain.events import StageEvent
from paddock.domain.listing import Listed, Page

_EVENTS = sa.select(*(stage_events.c[name] for name in StageEvent.model_fields)).order_by(stage_events.c.id)


def add(db: sa.Connection, own: sa.Table, track: str, values: Mapping[str, Any]) -> None:
    values = {**values, "submission_id": values["id"], "track": track}
    for table in (submissions, own):
        db.execute(table.insert().values({name: value for name, value in values.items() if name in table.c}))
    publication.changed(db, "submissions", submission=values["id"])


def update(db: sa.Connection, own: sa.Table, submission_id: str, values: Mapping[str, Any]) -> None:
    for table, id_column in ((submissions, submissions.c.id), (own, own.c.submission_id)):
        if changed := {name: value for name, value in values.items() if name in table.c and name != "id"}:
            db.execute(table.update().where(id_column == submission_id).values(changed))
    publication.changed(db, "submissions", submission=submission_id)


def track_of(db: sa.Connection, submission_id: str) -> str | None:
    track: str | None = db.scalar(sa.select(submissions.c.track).where(submissions.c.id == submission_id))
    return track


def track_and_owner(db: sa.Connection, submission_id: str) -> tuple[str, str]:
    found = sa.select(submissions.c.track, submissions.c.submitter).where(submissions.c.id == submission_id)
    if row := db.execute(found).first():
        return row.track, row.submitter
    raise not_found(db, submission_id, "submission")


def sent_by(db: sa.Connection, submitter: str, offset: int, limit: int) -> Page[Listed]:
    """Newest first."""
    own, competition = submissions.c.submitter == submitter, sa.func.coalesce(patches.c.campaign, models.c.arena)
    stored = (name for name, field in Listed.model_fields.items() if field.is_required())
    columns = (submissions.c.get(name, competition.label(name)) for name in stored)
    query = sa.select(*columns).select_from(submissions.outerjoin(patches).outerjoin(models)).where(own)
    rows = db.execute(query.order_by(submissions.c.committed_at.desc()).offset(offset).limit(limit))
    total = db.scalar(sa.select(sa.func.count()).where(own)) or 0
    return Page(items=tuple(Listed(**row._asdict()) for row in rows), total=total, offset=offset, limit=limit)


def submitters(db: sa.Connection) -> list[str]:
    return list(db.scalars(sa.select(submissions.c.submitter).distinct()))


def not_found(db: sa.Connection, submission_id: str, wanted: str) -> NotFound:
    if track_of(db, submission_id):
        return NotFound(f"{submission_id} is not a {wanted}.")
    return NotFound(f'No submission has the id "{submission_id}". `paddock leaderboard` lists them.')


def add_event(db: sa.Connection, event: StageEvent) -> None:
    db.execute(stage_events.insert().values(event.model_dump()))


def events(db: sa.Connection, submission_id: str) -> list[StageEvent]:
    return records(db, StageEvent, _EVENTS.where(stage_events.c.submission_id == submission_id))


def campaign_events(db: sa.Connection, campaign: str) -> list[StageEvent]:
    return records(db, StageEvent, _of(patches).where(patches.c.campaign == campaign))


def arena_events(db: sa.Connection, arena: str) -> list[StageEvent]:
    return records(db, StageEvent, _of(models).where(models.c.arena == arena))


def last_event_id(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.max(stage_events.c.id))) or 0


def events_after(db: sa.Connection, event_id: int) -> list[StageEvent]:
    return records(db, StageEvent, _EVENTS.where(stage_events.c.id > event_id))


def _of(own: sa.Table) -> Any:
    return _EVENTS.join(own, stage_events.c.submission_id == own.c.submission_id)
