"""Changes to a model. Each is one event, in the caller's transaction."""

import logging
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger import models, submissions
from paddock.domain.arena.records import Model, ModelStatus
from paddock.domain.events import StageEvent
from paddock.services.platform import Platform

log = logging.getLogger("paddock")


def get_model(platform: Platform, model_id: str) -> Model:
    with platform.ledger.read() as db:
        return models.get(db, model_id)


def learn(db: sa.Connection, model_id: str, **facts: Any) -> Model:
    model = models.get(db, model_id)
    models.save(db, model := model.but(facts=model.facts.but(**facts), updated_at=now()))
    return model


def record(
    db: sa.Connection,
    model_id: str,
    stage: str,
    reason: str | None = None,
    evidence: Mapping[str, Any] | None = None,
    *,
    passed: bool = True,
) -> Model:
    model, at = models.get(db, model_id), now()
    event = StageEvent(
        submission_id=model_id, stage=stage, passed=passed, at=at, reason=reason, evidence=dict(evidence or {})
    )
    submissions.add_event(db, event)
    models.save(db, model := model.but(updated_at=at, stage=stage if passed else model.stage))
    # A battle may cause a restart, and its models' names are hidden until the vote.
    level = logging.DEBUG if stage == "restarted" else logging.INFO
    log.log(level, "%s: %s%s", model_id, stage, f". {reason}" if reason else "")
    return model


def set_status(
    db: sa.Connection, model_id: str, status: ModelStatus, reason: str, evidence: Mapping[str, Any] | None = None
) -> Model:
    model = record(db, model_id, status, reason, evidence, passed=status != "failed")
    settled_at = model.settled_at or (None if status == "pending" else model.updated_at)
    model = model.but(status=status, reason=reason, status_since=model.updated_at, settled_at=settled_at)
    models.save(db, model)
    return model


def fail(platform: Platform, model_id: str, reason: str, evidence: Mapping[str, Any] | None = None) -> Model:
    """A model that was withdrawn meanwhile stays as it is."""
    with platform.ledger.write() as db:
        model = models.get(db, model_id)
        return set_status(db, model_id, "failed", reason, evidence) if model.status == "pending" else model
