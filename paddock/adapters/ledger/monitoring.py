"""What the webhook reports, and what the metrics count."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger.schema import failures, lead_changes, patches, stage_events, submissions

_SETTLES = sa.or_(
    stage_events.c.stage.in_(("scored", "deployed", "failed", "cut_held")),
    sa.and_(submissions.c.track == "contest", ~stage_events.c.passed, stage_events.c.stage != "cancelled"),
)
_VERDICTS = sa.select(*(column for column in stage_events.c if column.name != "evidence"), submissions.c.track)
_KINDS: dict[str, tuple[sa.Table, Any]] = {
    "verdict": (stage_events, _VERDICTS.join(submissions).where(_SETTLES)),
    "lead": (lead_changes, lead_changes.select()),
    "failure": (failures, failures.select()),
}
KINDS = tuple(_KINDS)


def last_id(db: sa.Connection, kind: str) -> int:
    return db.scalar(sa.select(sa.func.max(_KINDS[kind][0].c.id))) or 0


def after(db: sa.Connection, kind: str, seen: int, limit: int) -> list[Mapping[str, Any]]:
    table, query = _KINDS[kind]
    return [row._asdict() for row in db.execute(query.where(table.c.id > seen).order_by(table.c.id).limit(limit))]


def submissions_by_status(db: sa.Connection) -> list[tuple[str, str, int]]:
    groups = (submissions.c.track, submissions.c.status)
    rows = db.execute(sa.select(*groups, sa.func.count()).group_by(*groups))
    return [(track, status, count) for track, status, count in rows]


def oldest_pending(db: sa.Connection) -> dict[str, datetime]:
    """For each track, when its oldest pending submission was committed. One that awaits its reveal is left out."""
    oldest = sa.select(submissions.c.track, sa.func.min(submissions.c.committed_at).label("at"))
    sealed = sa.exists().where(patches.c.submission_id == submissions.c.id, patches.c.patch_hash == "")
    rows = db.execute(oldest.where(submissions.c.status == "pending", ~sealed).group_by(submissions.c.track))
    return {row.track: row.at for row in rows}


def failures_by_job(db: sa.Connection) -> dict[str, int]:
    return dict(db.execute(sa.select(failures.c.job, sa.func.count()).group_by(failures.c.job)).all())
