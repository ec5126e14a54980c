"""A patch's status, and a campaign's leaderboard and rounds, from the ledger. None reads more than it shows."""

from typing import Literal

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger import campaigns, claims, patches, rounds, submissions
from paddock.domain.contest.leaderboard import ContestRow, contest_row
from paddock.domain.contest.records import Patch, Round, public_at
from paddock.domain.contest.stages import COMPILES, PHASES, reached
from paddock.domain.contest.status import CampaignStatus, PatchStatus, RoundStatus, SeatStatus, StageStatus
from paddock.domain.events import StageEvent
from paddock.domain.listing import Page
from paddock.judge.verdict import Verdict
from paddock.services.contest.submissions import next_seed_commitment
from paddock.services.platform import Platform

EVERY = 2**31


def contest_leaderboard(platform: Platform, name: str) -> list[ContestRow]:
    return list(leaderboard_page(platform, name).items)


def leaderboard_page(platform: Platform, name: str, offset: int = 0, limit: int = EVERY) -> Page[ContestRow]:
    with platform.ledger.read() as db:
        campaign, listed = campaigns.get(db, name), patches.listed(db, name, offset, limit)
        latest = rounds.latest_verdicts(db, [patch.id for patch in listed])
        rows = [contest_row(campaign, p, latest.get(p.id), at) for at, p in enumerate(listed, start=offset + 1)]
        return Page(items=tuple(rows), total=patches.next_number(db, name) - 1, offset=offset, limit=limit)


def ranked_page(platform: Platform, name: str, offset: int, limit: int) -> Page[ContestRow]:
    """The leaderboard without the patches that have no rank."""
    page = leaderboard_page(platform, name, offset, limit)
    with platform.ledger.read() as db:
        return page.but(items=tuple(row for row in page.items if row.rank), total=patches.ranked(db, name))


def newest_page(platform: Platform, name: str, offset: int, limit: int) -> Page[Patch]:
    with platform.ledger.read() as db:
        found, total = patches.newest(db, name, offset, limit), patches.next_number(db, name) - 1
    return Page(items=tuple(found), total=total, offset=offset, limit=limit)


def campaign_status(platform: Platform, name: str) -> CampaignStatus:
    with platform.ledger.read() as db:
        campaign = campaigns.get(db, name)
        return CampaignStatus(
            **dict(campaign),
            status="open" if campaign.is_open(now()) else "closed",
            next_seed_commitment=next_seed_commitment(db, name),
            leader_history=tuple(campaigns.leader_history(db, name)),
        )


def rounds_page(platform: Platform, name: str, offset: int = 0, limit: int = EVERY) -> Page[RoundStatus]:
    """Newest first."""
    with platform.ledger.read() as db:
        total = rounds.held(db, campaigns.get(db, name).name)
        found = rounds.of_campaign(db, name, range(total - offset - limit + 1, total - offset + 1))
        items = tuple(_with_seats(db, round_) for round_ in reversed(found))
    return Page(items=items, total=total, offset=offset, limit=limit)


def round_status(platform: Platform, round_id: str) -> RoundStatus:
    with platform.ledger.read() as db:
        return _with_seats(db, rounds.get(db, round_id))


def patch_status(platform: Platform, patch_id: str) -> PatchStatus:
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
        events = submissions.events(db, patch_id)
        latest = {event.stage: event for event in events}
        seats = rounds.seats_of_patch(db, patch_id)
        held = tuple(rounds.get(db, seat.round_id) for seat in seats)
        mine = {patch_id, *(round_.id for round_ in held)}
        faults = [fault.error for work, fault in claims.faults(db).items() if work.partition in mine]
        seat = rounds.latest_verdicts(db, [patch_id]).get(patch_id)
        row = contest_row(campaign := campaigns.get(db, patch.campaign), patch, seat, patches.position(db, patch_id))
        waits = patch.status == "pending" and not patch.awaits_reveal
        seated_in = next((each.round_id for each in seats if waits and each.status == "pending"), None)
        place = patches.queue_place(db, patch) if waits and not seated_in else None
        wait_s = _expected_wait(db, patch, place) if waits else None
    if patch.status == "pending":
        # A void round sends a patch back to the queue.
        latest = {stage: event for stage, event in latest.items() if reached(patch.stage, stage)}
    scored = latest["scored"].evidence if "scored" in latest else {}
    failed_build = latest["building"] if "building" in latest and not latest["building"].passed else None
    log = failed_build.evidence[COMPILES]["log"] if failed_build else scored.get("log")
    checks = {check.name: check for each in seats if each.verdict for check in each.verdict.checks}
    verdict = seat.verdict if seat and seat.verdict else Verdict(checks=())
    under_way = patch.status == "pending" or (patch.status == "scored" and not all(each.closed_at for each in held))
    return PatchStatus(
        **row.model_dump(),
        **patch.model_dump(include=PatchStatus.model_fields.keys() - ContestRow.model_fields.keys()),
        **verdict.model_dump(include={"levels", "sent", "prefix_reuse", "traffic_prefix_reuse"}),
        rule=campaign.manifest.scoring.rule,
        queue_place=place,
        seated_in=seated_in,
        awaits_reveal=patch.awaits_reveal,
        public_at=public_at(campaign.manifest, patch, events),
        expected_wait_s=wait_s,
        rounds=held,
        stages=tuple(_stage(patch, phase, stage, latest.get(stage)) for phase in PHASES for stage in PHASES[phase]),
        platform_fault=faults[0] if faults and under_way else None,
        log=platform.objects.locate(log) if log else None,
        log_tail=scored.get("runs", {}).get("log_tail"),
        audit=checks["audit"].evidence["behaviours"] if "audit" in checks else (),
        warnings=(
            *(check.evidence["warning"] for check in checks.values() if "warning" in check.evidence),
            *verdict.warnings,
        ),
    )


def _expected_wait(db: sa.Connection, patch: Patch, place: int | None) -> float | None:
    """The seats up to its own, less the time that the one under way has had. With no `place`, it is seated."""
    if (seat_s := _seconds_a_seat(db, patch.campaign)) is None:
        return None
    ahead, spent = place or 0, 0.0
    for round_ in rounds.open_rounds(db):
        seats = rounds.seats_of_round(db, round_.id)
        waiting = [seat.submission_id for seat in seats if seat.status == "pending"]
        if waiting and (place or patch.id in waiting):
            ahead += len(waiting) if place else waiting.index(patch.id) + 1
            since = max([round_.opened_at, *(seat.settled_at for seat in seats if seat.settled_at)])
            spent += min(seat_s, max(0, (now() - since).total_seconds()))
    return ahead * seat_s - spent


def _seconds_a_seat(db: sa.Connection, campaign: str) -> float | None:
    """What a challenger has lately cost, with its share of its round, of the leader's seat and of confirmations."""
    last = rounds.held(db, campaign)
    closed = [each for each in rounds.of_campaign(db, campaign, range(last - 5, last + 1)) if each.closed_at]
    seats = [seat for each in closed if not each.confirms for seat in rounds.seats_of_round(db, each.id)]
    seconds = sum((each.closed_at - each.opened_at).total_seconds() for each in closed if each.closed_at)
    return seconds / count if (count := sum(seat.role == "challenger" for seat in seats)) else None


def _with_seats(db: sa.Connection, round_: Round) -> RoundStatus:
    seats = [
        SeatStatus(
            **seat.model_dump(include={"submission_id", "role"}),
            **patches.get(db, seat.submission_id).model_dump(include={"name", "submitter"}),
            status="void" if round_.void and seat.status == "scored" else seat.status,
            score=seat.verdict.score if seat.verdict else None,
            lost_to=seat.verdict.lost_to if seat.verdict else None,
        )
        for seat in rounds.seats_of_round(db, round_.id)
    ]
    return RoundStatus(**dict(round_), seats=tuple(seats))


def _stage(patch: Patch, phase: str, stage: str, event: StageEvent | None) -> StageStatus:
    if event is None:
        state: Literal["waiting", "skipped"] = "waiting" if patch.status == "pending" else "skipped"
        return StageStatus(stage=stage, phase=phase, state=state, at=None, evidence={})
    return StageStatus(
        stage=stage, phase=phase, state="passed" if event.passed else "failed", at=event.at, evidence=event.evidence
    )
