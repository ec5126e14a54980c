"""Receiving a patch, and withdrawing one."""

import hashlib
import io
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.files import open_given
from paddock.adapters.ledger import campaigns, patches, rounds
from paddock.domain.contest.commitment import Commitment
from paddock.domain.contest.records import Campaign, Patch, patch_id
from paddock.domain.contest.rejection import GATES_VERSION
from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.contest.status import Submitted
from paddock.domain.errors import Refused
from paddock.domain.names import MAX_LABEL, submitter_name
from paddock.domain.patch.entry import join_entry
from paddock.domain.text import printable
from paddock.domain.workload import seed_commitment
from paddock.services.contest.commitments import signed_fields, signer
from paddock.services.contest.progress import record
from paddock.services.platform import Platform

# A file is hashed to its end so that its rejection can name it, but not an endless one.
_MOST_HASHED = 1_000_000_000


@dataclass(frozen=True)
class Received:
    """A patch's file as it arrived. `data` is None if the file is over the limit."""

    name: str
    patch_hash: str
    size: int
    data: bytes | None


def receive(stream: BinaryIO, name: str) -> Received:
    data = stream.read(MAX_PATCH_BYTES + 1)
    digest, size = hashlib.sha256(data), len(data)
    while more := stream.read(2**20):
        digest.update(more)
        if (size := size + len(more)) > _MOST_HASHED:
            raise Refused(f"{name} is far over the limit of {MAX_PATCH_BYTES / 1e6:g} MB for a patch.")
    label = " ".join(printable(name).split())[:MAX_LABEL]
    return Received(label, digest.hexdigest(), size, data if size <= MAX_PATCH_BYTES else None)


def receive_file(file: Path) -> Received:
    with open_given(file) as stream:
        return receive(stream, file.name)


def with_settings(patch: Received | None, settings: str | None) -> Received:
    """The one file of an entry that is a patch, settings, or both."""
    if not (settings and settings.strip()) or (patch and patch.data is None):
        if patch is None:
            raise Refused("The entry is empty. Give a patch, settings, or both.", "patch")
        return patch
    data = join_entry(settings, (patch and patch.data) or b"")
    return receive(io.BytesIO(data), patch.name if patch else "settings")


def submit(
    platform: Platform, received: Received, campaign_name: str, submitter: str, commitment: Commitment | None = None
) -> tuple[Patch, bool]:
    """The submission, and whether it is new. The same bytes from the same submitter give the first one back."""
    submitter = submitter_name(submitter)
    with platform.ledger.write() as db:
        campaign = campaigns.get(db, campaign_name)
        hotkey = signer(campaign, received.patch_hash, commitment)
        first, signed = patches.same_bytes(db, campaign.name, submitter, hotkey, received.patch_hash), {}
        if first is None:
            check_room(db, campaign, submitter, hotkey)
            signed = signed_fields(db, campaign, commitment)
        if received.data is not None:
            platform.objects.put(received.data)
        if first:
            return first, False
        own = {"patch_hash": received.patch_hash, "size": received.size}
        return add_patch(db, campaign, submitter, received.name, **own, **signed), True


def add_patch(db: sa.Connection, campaign: Campaign, submitter: str, name: str, **fields: Any) -> Patch:
    """Gives an entry that has been admitted the next place in its campaign."""
    number, at = patches.next_number(db, campaign.name), now()
    patch = Patch(
        id=patch_id(campaign.name, number),
        campaign=campaign.name,
        number=number,
        submitter=submitter,
        name=name,
        status="pending",
        stage="committed",
        committed_at=at,
        updated_at=at,
        **fields,
    )
    patches.add(db, patch)
    evidence = {
        **patch.committed(),
        "manifest_hash": campaign.manifest_hash,
        "baseline_image": campaign.baseline_image,
        "gates_version": GATES_VERSION,
        "next_seed_commitment": next_seed_commitment(db, campaign.name),
    }
    return record(db, patch, "committed", {name: value for name, value in evidence.items() if value is not None})


def receipt(patch: Patch, is_new: bool) -> Submitted:
    return Submitted(**patch.model_dump(include={*Submitted.model_fields}), new=is_new)


def next_seed_commitment(db: sa.Connection, campaign: str) -> str:
    return seed_commitment(campaigns.seed(db, campaign, rounds.held(db, campaign) + 1))


def cancel(platform: Platform, submission_id: str) -> Patch:
    """Withdraws a patch, even a scored one. If it leads, the lead falls vacant. A closed campaign's result is final."""
    with platform.ledger.write() as db:
        patch = patches.get(db, submission_id)
        if patch.status == "cancelled":
            return patch
        if patch.status in ("rejected", "disqualified"):
            raise Refused(f"{patch.id} is {patch.status} already, and that verdict stands.")
        if patch.status == "scored" and not campaigns.get(db, patch.campaign).is_open(now()):
            raise Refused(f"The campaign {patch.campaign} has ended, and its result is final.")
        return _cancel(db, patch, "It was withdrawn.", {})


def displace(db: sa.Connection, copy: Patch, original: Patch) -> None:
    """Cancels a patch that passed the gates while an earlier entry with the same code was still sealed."""
    patches.update(db, copy.id, copy_of=original.id)
    if copy.status in ("pending", "scored"):
        reason = f"It is a duplicate of {original.id}, which was committed before it and has been revealed since."
        _cancel(db, copy, reason, {"copy_of": original.id})


def _cancel(db: sa.Connection, patch: Patch, reason: str, evidence: dict[str, Any]) -> Patch:
    for seat in rounds.seats_of_patch(db, patch.id):
        rounds.settle_seat(db, seat, status="cancelled", settled_at=now())
    return record(db, patch, "cancelled", evidence, status="cancelled", reason=reason)


def enter_again(platform: Platform, submission_id: str) -> Patch:
    """Enters a withdrawn patch's file as a new submission, at the end of the queue."""
    with platform.ledger.read() as db:
        old = patches.get(db, submission_id)
        campaign = campaigns.get(db, old.campaign)
    if old.status != "cancelled":
        raise Refused(f"{old.id} is {old.status}. Only a patch that was withdrawn can be entered again.")
    if old.copy_of:
        raise Refused(f"{old.id} is a duplicate of {old.copy_of}, and would be rejected as one.")
    if old.sealed_hash:
        raise Refused(f"{old.id} was a sealed entry. Commit or submit its patch anew.")
    if campaign.manifest.admission.fee:
        raise Refused(f"Each entry in {campaign.name} has its fee. Send the file again, with a new payment.")
    signed = None
    if old.hotkey:
        stated = old.model_dump(include={"campaign", "patch_hash", "hotkey", "signature"})
        signed = Commitment(**stated, baseline=campaign.baseline_image)
    received = receive(io.BytesIO(platform.objects.get(old.patch_hash)), old.name)
    return submit(platform, received, campaign.name, old.submitter, signed)[0]


def attempts_left(platform: Platform, campaign: str, submitter: str) -> int:
    with platform.ledger.read() as db:
        limit = campaigns.get(db, campaign).manifest.admission.attempts_per_submitter
        return max(0, limit - patches.attempts(db, campaign, submitter, None))


def check_room(
    db: sa.Connection, campaign: Campaign, submitter: str, hotkey: str | None, on_chain_at: datetime | None = None
) -> None:
    """`on_chain_at` is the time of the block that holds the commitment."""
    if campaign.manifest.chain and not on_chain_at:
        # Entries from elsewhere would have no place in the chain's order.
        raise Refused(f"The campaign {campaign.name} takes its entries from a chain alone. Commit there.")
    if not campaign.is_open(on_chain_at or now()):
        ended = min(end for end in (campaign.closed_at, campaign.manifest.deadline) if end)
        raise Refused(f"The campaign {campaign.name} ended at {ended:%Y-%m-%d %H:%M} UTC, and takes no more patches.")
    # Each attempt is one more chance of a lucky lead.
    limit = campaign.manifest.admission.attempts_per_submitter
    if patches.attempts(db, campaign.name, submitter, hotkey) >= limit:
        raise Refused(
            f"{hotkey or submitter} has used all {limit} attempts in {campaign.name}. "
            "One comes back if a pending patch is rejected by a gate, or is cancelled before it has a seat.",
            "submitter",
        )
