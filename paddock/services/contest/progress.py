"""Moves a patch through its stages. Each move is one event, in the caller's transaction."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger import campaigns, patches, rounds, submissions
from paddock.domain.checks import Check
from paddock.domain.contest.leaderboard import place
from paddock.domain.contest.records import LeadChange, Patch
from paddock.domain.contest.stages import Status
from paddock.domain.events import StageEvent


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
    """A `reason` means that the stage was not passed. A `status` other than pending settles the patch."""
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
        settled_at = None if status == "pending" else patch.settled_at or at
        changes |= {"status": status, "reason": reason, "settled_at": settled_at}
    patches.update(db, patch.id, **changes)
    if reason and campaigns.get(db, patch.campaign).leader_id == patch.id:
        change_lead(db, patch.campaign, None, round_id, f"{patch.id} is {status}")
        seat_losers_again(db, patch.campaign, patch.id)
    if status:
        relist(db, patch.id)
    return patches.get(db, patch.id)


def change_lead(db: sa.Connection, campaign: str, leader_id: str | None, round_id: str | None, reason: str) -> None:
    """Naming the present leader changes nothing."""
    if (former := campaigns.get(db, campaign).leader_id) != leader_id:
        change = LeadChange(campaign=campaign, submission_id=leader_id, at=now(), round_id=round_id, reason=reason)
        campaigns.change_lead(db, change)
        for patch_id in filter(None, (former, leader_id)):
            relist(db, patch_id)


def seat_losers_again(db: sa.Connection, name: str, former_id: str) -> None:
    """Queues the best of those who beat the baseline, and lost to a leader that is gone. A round's worth at most."""
    campaign, seated = campaigns.get(db, name), {each.id for each in rounds.open_rounds(db)}
    rules, own = campaign.manifest.scoring, rounds.seats_of_patch(db, former_id)
    rivals = {seat.submission_id for each in own for seat in rounds.seats_of_round(db, each.round_id)}
    scores = {
        rival: seat.verdict.score.value
        for rival, seat in rounds.latest_verdicts(db, sorted(rivals - {former_id, str(campaign.leader_id)})).items()
        if seat.verdict and seat.verdict.score and seat.verdict.score.value > rules.margin
        if patches.get(db, rival).status == "scored" and rounds.seats_of_patch(db, rival)[-1].round_id not in seated
    }
    for rival in sorted(scores, key=lambda rival: -scores[rival])[: rules.challengers_per_round]:
        record(db, patches.get(db, rival), "round_queued", {"former_leader": former_id}, status="pending")


def relist(db: sa.Connection, patch_id: str) -> None:
    """Stores a patch's place, so that a page of the leaderboard is read from an index."""
    patch, seat = patches.get(db, patch_id), rounds.latest_verdicts(db, [patch_id]).get(patch_id)
    tier, behind = place(patch, seat, campaigns.get(db, patch.campaign).leader_id)
    patches.update(db, patch_id, tier=tier, behind=behind)


def evidence_of(checks: Sequence[Check]) -> dict[str, Any]:
    return {check.name: {"passed": check.passed, **check.evidence} for check in checks}
