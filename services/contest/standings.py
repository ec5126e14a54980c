"""What submitters and operators read: a patch's status, and a campaign's leaderboard. Both come from the ledger."""

from datetime import datetime
from typing import Any, Literal

from domain.contest.leaderboard import ContestRow, leaderboard
from domain.contest.records import Patch
from domain.contest.stages import PHASES
from domain.events import StageEvent
from domain.frozen import Frozen
from resources.ledger import campaigns, claims, patches, rounds, submissions
from services.platform import Platform


class StageStatus(Frozen):
    stage: str
    phase: str
    state: Literal["passed", "failed", "waiting", "skipped"]
    at: datetime | None
    evidence: dict[str, Any]


class PatchStatus(ContestRow):
    """A leader is seated again in each round, and `stages` then holds the latest of each."""

    id: str
    patch_hash: str
    fingerprint: str | None
    image_digest: str | None
    stages: tuple[StageStatus, ...]
    platform_fault: str | None
    log: str | None
    log_tail: str | None


def contest_leaderboard(platform: Platform, name: str) -> list[ContestRow]:
    with platform.ledger.read() as db:
        return leaderboard(campaigns.get(db, name), patches.of_campaign(db, name), rounds.latest_verdicts(db, name))


def patch_status(platform: Platform, patch_id: str) -> PatchStatus:
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
        latest = {event.stage: event for event in submissions.events(db, patch_id)}
        mine = {patch_id, *(seat.round_id for seat in rounds.seats_of_patch(db, patch_id))}
        faults = [fault.error for work, fault in claims.faults(db).items() if work.partition in mine]
        scores = patches.of_campaign(db, patch.campaign), rounds.latest_verdicts(db, patch.campaign)
        row = next(
            row for row in leaderboard(campaigns.get(db, patch.campaign), *scores) if row.submission_id == patch_id
        )
    scored = latest["scored"].evidence if "scored" in latest else {}
    return PatchStatus(
        **row.model_dump(),
        id=patch.id,
        patch_hash=patch.patch_hash,
        fingerprint=patch.fingerprint,
        image_digest=patch.image_digest,
        stages=tuple(_stage(patch, phase, stage, latest.get(stage)) for phase in PHASES for stage in PHASES[phase]),
        platform_fault=faults[0] if faults and patch.status == "pending" else None,
        log=str(platform.objects.path(scored["log"])) if scored else None,
        log_tail=scored.get("runs", {}).get("log_tail"),
    )


def _stage(patch: Patch, phase: str, stage: str, event: StageEvent | None) -> StageStatus:
    if event is None:
        state: Literal["waiting", "skipped"] = "waiting" if patch.status == "pending" else "skipped"
        return StageStatus(stage=stage, phase=phase, state=state, at=None, evidence={})
    return StageStatus(
        stage=stage, phase=phase, state="passed" if event.passed else "failed", at=event.at, evidence=event.evidence
    )
