"""A round's stored measurements, as the rules read them."""

from collections.abc import Sequence
from itertools import takewhile

import sqlalchemy as sa

from paddock.adapters.ledger import campaigns, rounds, submissions
from paddock.domain.contest.leader import Entry
from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.records import Campaign, Patch, Round, Seat
from paddock.domain.contest.score import Turn
from paddock.domain.contest.scoring_rules import scored_turns
from paddock.domain.contest.verdict import counted
from paddock.domain.frozen import canonical, sha256
from paddock.services.platform import Platform


def stored_launches(platform: Platform, seat: Seat) -> list[Launch]:
    with platform.ledger.read() as db:
        return [platform.objects.load(Launch, key) for key in rounds.launch_evidence(db, seat)]


def stored_turns(platform: Platform, seat: Seat) -> list[Turn]:
    with platform.ledger.read() as db:
        manifest = campaigns.get(db, rounds.get(db, seat.round_id).campaign).manifest
    return scored_turns(counted(stored_launches(platform, seat)), manifest)


def is_audit_due(db: sa.Connection, campaign: Campaign, round_: Round, seat: Seat) -> bool:
    """Only a confirmation gives the lead, so a patch is audited in its first one."""
    if campaign.manifest.audit is None or not round_.confirms:
        return False
    earlier = takewhile(lambda each: each.round_id != round_.id, rounds.seats_of_patch(db, seat.submission_id))
    return not any(each.verdict and each.verdict.audit for each in earlier)


def entries(platform: Platform, db: sa.Connection, round_: Round) -> list[Entry]:
    """The seats that were scored, less those withdrawn before the round closed."""
    found = []
    for seat in rounds.seats_of_round(db, round_.id):
        withdrawn = [event.at for event in submissions.events(db, seat.submission_id) if event.stage == "cancelled"]
        if seat.status == "scored" and not any(not round_.closed_at or at < round_.closed_at for at in withdrawn):
            earlier = [rounds.get_seat(db, round_.confirms, seat.submission_id)] if round_.confirms else []
            turns = [stored_turns(platform, each) for each in (*earlier, seat)]
            found.append(Entry(seat.submission_id, turns, seat.role == "leader"))
    return found


def seal(campaign: Campaign, round_: Round, patch: Patch, seat: Seat, launches: Sequence[str]) -> str:
    """One hash over a verdict and all that it rests on. Whoever keeps it can tell later if any of that was changed."""
    parts = {
        "manifest": campaign.manifest_hash,
        "patch": patch.patch_hash,
        "image": patch.image_digest,
        "round": round_.id,
        "seed_commitment": round_.seed_commitment,
        "draw": round_.draw,
        "reference": round_.reference,
        "role": seat.role,
        "launches": launches,
        "forcing": seat.forcing,
        "verdict": seat.verdict and sha256(seat.verdict.as_stored()),
    }
    return sha256(canonical(parts))
