"""Opening a round, and closing it or declaring it void."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.engines.engine import Engine
from paddock.adapters.ledger import campaigns, claims, patches, rounds
from paddock.domain.contest.leader import Decision, decide_confirmation, decide_round
from paddock.domain.contest.records import Campaign, Draw, Patch, Round, Seat, round_id
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.scheduling.plan import Work
from paddock.domain.workload import seed_commitment, seed_of_draw
from paddock.judge.evidence import VERSION, Reference
from paddock.judge.measuring.sides import BaselineFailure
from paddock.services.contest.engines import baseline_owner, candidate_of, rig_of
from paddock.services.contest.evidence import entry_of, judge_of, scored_seats, seed_of, stored_reference
from paddock.services.contest.progress import change_lead, record, relist, seat_losers_again
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

ANOTHER_JUDGE = "it was drawn for an earlier version of the judge"


def open_round(platform: Platform, wanted_id: str) -> Round:
    """Seats the leader and the queued challengers. A confirmation is open already: closing its round opened it."""
    with platform.ledger.write() as db:
        if existing := rounds.find(db, wanted_id):
            return existing
        campaign = campaigns.get(db, wanted_id.rpartition("-r")[0])
        queued = [p for p in patches.pending(db) if p.campaign == campaign.name and p.stage == "round_queued"]
        running = any(round_.campaign == campaign.name for round_ in rounds.open_rounds(db))
        if wanted_id != round_id(campaign.name, rounds.held(db, campaign.name) + 1) or running or not queued:
            raise Refused(f"{wanted_id} cannot open: it is not the next round, or no patch is waiting for one.")
        leaders = [patches.get(db, campaign.leader_id)] if campaign.leader_id else []
        return _open(platform, db, campaign, [*leaders, *queued[: campaign.manifest.scoring.challengers_per_round]])


def prepare_baseline(platform: Platform, wanted_id: str) -> tuple[Reference, Engine | None] | None:
    """Has the referee write the questions of each seat's first launch. A closed round starts nothing."""
    round_ = current_round(platform, wanted_id)
    with platform.ledger.read() as db:
        campaign = campaigns.get(db, round_.campaign)
        has_failed = Work("open_round", wanted_id) in claims.faults(db)
    if round_.closed_at:
        return (stored_reference(platform, round_), None) if round_.reference else None
    # A candidate that hogs the CPU may be why the baseline failed.
    if not (round_.reference or has_failed):
        start_next_seat(platform, wanted_id)
    rig = rig_of(platform, campaign, round_.id, None, seed_of(platform, round_))
    try:
        engine = rig.start_referee()
        if round_.reference:
            return stored_reference(platform, round_), engine
        reference = rig.prepare()
    except BaselineFailure as failure:
        failure.args = (failure.kept(platform.objects),)
        raise
    with platform.ledger.write() as db:
        rounds.update(db, round_.id, reference=platform.objects.save(reference))
    return reference, engine


def current_round(platform: Platform, wanted_id: str) -> Round:
    """The round. One that an earlier judge left open is declared void first, so that this judge seats it again."""
    with platform.ledger.read() as db:
        round_ = rounds.get(db, wanted_id)
    if round_.closed_at or judge_of(platform, round_) == VERSION:
        return round_
    void_round(platform, wanted_id, ANOTHER_JUDGE)
    return current_round(platform, wanted_id)


def start_next_seat(platform: Platform, wanted_id: str) -> None:
    """Lets the engine of the round's next seat start while nothing is timed. Its seat reports whatever goes wrong."""
    with platform.ledger.read() as db:
        waiting = [seat.submission_id for seat in rounds.seats_of_round(db, wanted_id) if seat.status == "pending"]
        if not waiting:
            return
        patch = patches.get(db, waiting[0])
        campaign = campaigns.get(db, patch.campaign)
    with suppress(PlatformFault):
        candidate_of(platform, campaign, wanted_id, patch).begin()


def close_round(platform: Platform, wanted_id: str) -> Round:
    current_round(platform, wanted_id)
    with platform.ledger.write() as db:
        round_, seats = rounds.get(db, wanted_id), rounds.seats_of_round(db, wanted_id)
        if round_.closed_at:
            return round_
        if waiting := [seat.submission_id for seat in seats if seat.status == "pending"]:
            raise Refused(f"{wanted_id} cannot close before {', '.join(waiting)} has a verdict.")
        campaign, decision = campaigns.get(db, round_.campaign), decision_of(platform, db, round_)
        _close(db, round_, decision.leader_id, decision.reason)
        change_lead(db, campaign.name, decision.leader_id, wanted_id, decision.reason)
        if decision.vacated:
            seat_losers_again(db, campaign.name, decision.vacated)
        if decision.to_confirm:
            _open(platform, db, campaign, [patches.get(db, each) for each in decision.to_confirm], confirms=round_)
        round_ = rounds.get(db, wanted_id)
    platform.engines.stop(baseline_owner(wanted_id))
    return round_


def void_round(platform: Platform, wanted_id: str, cause: str) -> None:
    """No score of it counts, and its seats move to the next round. A disqualification in it stands."""
    with platform.ledger.write() as db:
        round_, seats = rounds.get(db, wanted_id), rounds.seats_of_round(db, wanted_id)
        if round_.closed_at:
            return
        campaign = campaigns.get(db, round_.campaign)
        for seat in seats:
            rounds.settle_seat(db, seat, status="void", settled_at=now())
        _close(db, round_, campaign.leader_id, f"it is void: {cause}", void=True)
        for seat in seats:
            relist(db, seat.submission_id)
        seated = [patches.get(db, seat.submission_id) for seat in seats]
        moving = [patch for patch in seated if patch.status in ("pending", "scored")]
        if round_.confirms and moving and cause != ANOTHER_JUDGE:
            _open(platform, db, campaign, moving, confirms=rounds.get(db, round_.confirms))
        else:
            for patch in (patch for patch in moving if patch.id != campaign.leader_id):
                record(db, patch, "round_queued", {"void_round": wanted_id, "cause": cause}, status="pending")
    platform.engines.stop(baseline_owner(wanted_id))


def decision_of(platform: Platform, db: sa.Connection, round_: Round) -> Decision:
    decide = decide_confirmation if round_.confirms else decide_round
    manifest = campaigns.get(db, round_.campaign).manifest
    return decide([entry_of(platform, seats, manifest) for seats in scored_seats(db, round_)], manifest.scoring)


def draw_of(seed: str, seated: Sequence[Patch]) -> Draw:
    return Draw(seed=seed_of_draw(seed, [patch.patch_hash for patch in seated]), judge=VERSION)


def seats_of(platform: Platform, wanted_id: str) -> list[Seat]:
    with platform.ledger.read() as db:
        return rounds.seats_of_round(db, wanted_id)


def _open(
    platform: Platform, db: sa.Connection, campaign: Campaign, seated: Sequence[Patch], confirms: Round | None = None
) -> Round:
    """Draws from the seed that was committed to before, and commits to the next."""
    number = rounds.held(db, campaign.name) + 1
    seed = campaigns.seed(db, campaign.name, number)
    campaigns.add_seed(db, campaign.name, number + 1)
    round_ = Round(
        id=round_id(campaign.name, number),
        campaign=campaign.name,
        number=number,
        opened_at=now(),
        draw=platform.objects.save(draw_of(seed, seated)),
        confirms=confirms.id if confirms else None,
        seed_commitment=seed_commitment(seed),
    )
    seats = []
    for at, patch in enumerate(seated, start=1):
        role = "leader" if patch.id == campaign.leader_id else "challenger"
        seats.append(Seat(round_id=round_.id, submission_id=patch.id, position=at, role=role))
    rounds.add(db, round_, seats)
    following = seed_commitment(campaigns.seed(db, campaign.name, number + 1))
    for patch, seat in zip(seated, seats, strict=True):
        evidence = {"round": round_.id, "seat": seat.position, "role": seat.role, "next_seed_commitment": following}
        evidence |= {"confirms": confirms.id} if confirms else {}
        record(db, patch, "round_assigned", evidence, round_id=round_.id)
    purpose = f", to confirm {confirms.id}" if confirms else ""
    log.info("%s seats %s%s", round_.id, ", ".join(patch.id for patch in seated), purpose)
    return round_


def _close(db: sa.Connection, round_: Round, leader_id: str | None, reason: str, void: bool = False) -> None:
    seed = campaigns.seed(db, round_.campaign, round_.number) if round_.seed_commitment else None
    rounds.update(db, round_.id, closed_at=now(), leader_id=leader_id, reason=reason, void=void, seed=seed)
    log.info("%s is over, and %s", round_.id, reason)
