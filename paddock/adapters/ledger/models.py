"""Submitted models."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger import submissions as shared
from paddock.adapters.ledger.schema import models, records, submissions
from paddock.domain.arena.naming import readable_name
from paddock.domain.arena.records import Entrant, Model

_IDS_AT_ONCE = 5000
_MODELS = (
    sa.select(*(column for column in [*submissions.c, *models.c] if column.name in Model.model_fields))
    .join_from(submissions, models)
    .order_by(submissions.c.committed_at)
)
_NAMES = (
    sa.select(submissions.c.id, submissions.c.name, models.c.spec["model_repo"].as_string())
    .join_from(submissions, models)
    .where(submissions.c.id.in_(sa.bindparam("ids", expanding=True)))
)


def add(db: sa.Connection, model: Model) -> None:
    shared.add(db, models, "arena", _values(model))
    publication.changed(db, "models", arena=model.arena)


def save(db: sa.Connection, model: Model) -> None:
    if get(db, model.id).facts != model.facts:
        publication.changed(db, "model_facts", model=model.id)
    shared.update(db, models, model.id, _values(model))
    publication.changed(db, "models", arena=model.arena)


def find(db: sa.Connection, model_id: str) -> Model | None:
    return next(iter(_where(db, submissions.c.id == model_id)), None)


def get(db: sa.Connection, model_id: str) -> Model:
    if model := find(db, model_id):
        return model
    raise shared.not_found(db, model_id, "model")


def of_arena(db: sa.Connection, arena: str) -> list[Model]:
    return _where(db, models.c.arena == arena)


def named(db: sa.Connection, ids: Sequence[str]) -> list[Model]:
    parts = (ids[at : at + _IDS_AT_ONCE] for at in range(0, len(ids), _IDS_AT_ONCE))
    return [model for part in parts for model in _where(db, submissions.c.id.in_(part))]


def readable_names(db: sa.Connection, ids: Collection[str]) -> dict[str, str]:
    """The names of those that are submissions."""
    return {row[0]: readable_name(*row) for row in db.execute(_NAMES, {"ids": list(ids)})}


def versions(db: sa.Connection, model: Model) -> list[str]:
    """The ids of a submitter's versions of one repo in one arena, oldest first."""
    same = (models.c.stem == model.stem, models.c.arena == model.arena, submissions.c.submitter == model.submitter)
    return list(db.scalars(_MODELS.with_only_columns(submissions.c.id).where(*same)))


def entrants(db: sa.Connection, arena: str) -> dict[str, Entrant]:
    """In order of submission."""
    longest = models.c.spec["generation_params", "max_output_tokens"].as_integer()
    query = _MODELS.with_only_columns(submissions.c.id, submissions.c.status, longest, models.c.spec["url"].as_string())
    return {row[0]: Entrant(*row[1:]) for row in db.execute(query.where(models.c.arena == arena))}


def with_status(db: sa.Connection, *statuses: str) -> list[Model]:
    return _where(db, submissions.c.status.in_(statuses))


def next_version(db: sa.Connection, stem: str) -> int:
    return (db.scalar(sa.select(sa.func.max(models.c.version)).where(models.c.stem == stem)) or 0) + 1


def _values(model: Model) -> dict[str, object]:
    return {**model.model_dump(), **model.model_dump(mode="json", include={"spec", "facts"})}


def _where(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Model]:
    return records(db, Model, _MODELS.where(*conditions))
