"""Moves a patch through its stages. Each move is one event, in the caller's transaction."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from domain.contest.records import Patch
from domain.contest.stages import Check, Status
from domain.events import StageEvent
from resources.clock import now
from resources.ledger import campaigns, patches, publication, submissions

CAMPAIGN_TABLES = ("submissions", "stage_events", "contest_leaderboard")
ROUND_TABLES = ("round_entries", "stress_requests", "stress_metrics")


def record(
    db: sa.Connection,
    patch: Patch,
    stage: str,
    evidence: Mapping[str, Any],
    *,
    status: Status | None = None,
    reason: str | None = None,
    round_id: str | None = None,
) -> Patch:
    """A `reason` means that the stage was not passed. A `status` settles the patch."""
    at = now()
    event = StageEvent(
        submission_id=patch.id,
        stage=stage,
        passed=reason is None,
        at=at,
        round_id=round_id,
        reason=reason,
        evidence=dict(evidence),
    )
    submissions.add_event(db, event)
    changes: dict[str, Any] = {"updated_at": at, **({} if reason else {"stage": stage})}
    if status:
        changes |= {"status": status, "reason": reason, "settled_at": patch.settled_at or at}
    patches.update(db, patch.id, **changes)
    if reason and campaigns.get(db, patch.campaign).leader_id == patch.id:
        campaigns.update(db, patch.campaign, leader_id=None)
    publication.mark_stale(db, CAMPAIGN_TABLES, patch.campaign)
    return patches.get(db, patch.id)


def evidence_of(checks: Sequence[Check]) -> dict[str, Any]:
    return {check.name: {"passed": check.passed, **check.evidence} for check in checks}
