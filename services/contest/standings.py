"""What submitters and operators read: a patch's status, a campaign's leaderboard and its rounds, from the ledger."""

from datetime import datetime
from typing import Any, Literal

from domain.contest.leaderboard import ContestRow, leaderboard
from domain.contest.records import Campaign, LeadChange, Patch, Round
from domain.contest.stages import PHASES, reached
from domain.contest.throughput import Level
from domain.events import StageEvent
from domain.frozen import Frozen
from resources.ledger import campaigns, claims, patches, rounds, submissions
from services.contest.kernel_build import COMPILES
from services.contest.submissions import next_seed_commitment
from services.platform import Platform


class StageStatus(Frozen):
    stage: str
    phase: str
    state: Literal["passed", "failed", "waiting", "skipped"]
    at: datetime | None
    evidence: dict[str, Any]


class RoundStatus(Round):
    seats: tuple[str, ...]


class CampaignStatus(Campaign):
    next_seed_commitment: str
    rounds: tuple[RoundStatus, ...]
    leader_history: tuple[LeadChange, ...]


class PatchStatus(ContestRow):
    """A leader is seated again in each round, and `stages` then holds the latest of each."""

    id: str
    patch_hash: str
    fingerprint: str | None
    image_digest: str | None
    hotkey: str | None
    commit_block: int | None
    payment_block: int | None
    payment_tx: str | None
    levels: tuple[Level, ...]
    rounds: tuple[Round, ...]
    stages: tuple[StageStatus, ...]
    platform_fault: str | None
    log: str | None
    log_tail: str | None


def contest_leaderboard(platform: Platform, name: str) -> list[ContestRow]:
    with platform.ledger.read() as db:
        return leaderboard(campaigns.get(db, name), patches.of_campaign(db, name), rounds.latest_verdicts(db, name))


def campaign_status(platform: Platform, name: str) -> CampaignStatus:
    with platform.ledger.read() as db:
        return CampaignStatus(
            **dict(campaigns.get(db, name)),
            next_seed_commitment=next_seed_commitment(db, name),
            rounds=tuple(
                RoundStatus(**dict(each), seats=tuple(s.submission_id for s in rounds.seats_of_round(db, each.id)))
                for each in rounds.of_campaign(db, name)
            ),
            leader_history=tuple(campaigns.leader_history(db, name)),
        )


def patch_status(platform: Platform, patch_id: str) -> PatchStatus:
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
        latest = {event.stage: event for event in submissions.events(db, patch_id)}
        if patch.status == "pending":
            # A void round sends a patch back to the queue.
            latest = {stage: event for stage, event in latest.items() if reached(patch.stage, stage)}
        held = tuple(rounds.get(db, seat.round_id) for seat in rounds.seats_of_patch(db, patch_id))
        mine = {patch_id, *(round_.id for round_ in held)}
        faults = [fault.error for work, fault in claims.faults(db).items() if work.partition in mine]
        scores = patches.of_campaign(db, patch.campaign), rounds.latest_verdicts(db, patch.campaign)
        row = next(
            row for row in leaderboard(campaigns.get(db, patch.campaign), *scores) if row.submission_id == patch_id
        )
    verdict = scores[1][patch_id].verdict if patch_id in scores[1] else None
    scored = latest["scored"].evidence if "scored" in latest else {}
    failed_build = latest["building"] if "building" in latest and not latest["building"].passed else None
    log = failed_build.evidence[COMPILES]["log"] if failed_build else scored.get("log")
    return PatchStatus(
        **row.model_dump(),
        **patch.model_dump(include=PatchStatus.model_fields.keys() - ContestRow.model_fields.keys()),
        levels=verdict.levels if verdict else (),
        rounds=held,
        stages=tuple(_stage(patch, phase, stage, latest.get(stage)) for phase in PHASES for stage in PHASES[phase]),
        platform_fault=faults[0]
        if faults and (patch.status == "pending" or (held and not held[-1].closed_at))
        else None,
        log=str(platform.objects.path(log)) if log else None,
        log_tail=scored.get("runs", {}).get("log_tail"),
    )


def _stage(patch: Patch, phase: str, stage: str, event: StageEvent | None) -> StageStatus:
    if event is None:
        state: Literal["waiting", "skipped"] = "waiting" if patch.status == "pending" else "skipped"
        return StageStatus(stage=stage, phase=phase, state=state, at=None, evidence={})
    return StageStatus(
        stage=stage, phase=phase, state="passed" if event.passed else "failed", at=event.at, evidence=event.evidence
    )
