"""What the ledger knows about a contest."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.stages import Status
from paddock.domain.errors import Refused
from paddock.domain.events import StageEvent
from paddock.domain.frozen import Frozen
from paddock.judge.verdict import Verdict


class Campaign(Frozen):
    """`unpatched_image` is set where the baseline includes a promoted winner."""

    name: str
    manifest: Manifest
    manifest_hash: str
    baseline_image: str
    unpatched_image: str | None = None
    opened_at: datetime
    closed_at: datetime | None = None
    leader_id: str | None = None

    def is_open(self, at: datetime) -> bool:
        return all(end is None or at <= end for end in (self.closed_at, self.manifest.deadline))


OneOf = TypeVar("OneOf", bound=Campaign)


class Patch(Frozen):
    """`stage` is the last one passed.

    A sealed entry has a `sealed_hash`, and an empty `patch_hash` until it is revealed. Its `url` is next tried at
    `fetch_at`.
    """

    id: str
    campaign: str
    number: int
    submitter: str
    name: str
    status: Status
    stage: str
    reason: str | None = None
    committed_at: datetime
    updated_at: datetime
    settled_at: datetime | None = None
    patch_hash: str
    size: int
    fingerprint: str | None = None
    patched_files: str | None = None
    image_digest: str | None = None
    hotkey: str | None = None
    signature: str | None = None
    commit_block: int | None = None
    payment_block: int | None = None
    payment_tx: str | None = None
    payment_index: int | None = None
    sealed_hash: str | None = None
    salt: str | None = None
    reveal_by: datetime | None = None
    url: str | None = None
    fetch_at: datetime | None = None
    fetch_error: str | None = None
    copy_of: str | None = None

    @property
    def author(self) -> str:
        return self.hotkey or self.submitter

    @property
    def awaits_reveal(self) -> bool:
        return self.status == "pending" and not self.patch_hash

    def committed(self) -> dict[str, Any]:
        """What its first stage event holds of it."""
        names = {"submitter", "hotkey", "signature", "commit_block", "payment_block", "payment_tx", "payment_index"}
        names |= {"sealed_hash", "reveal_by", "url"} if self.sealed_hash else {"patch_hash"}
        return self.model_dump(mode="json", include=names)

    def needs_work(self, now: datetime) -> bool:
        """An entry that awaits its reveal needs none, until its URL is to be tried or its time is up."""
        return not self.awaits_reveal or any(at and at <= now for at in (self.fetch_at, self.reveal_by))

    def was_withdrawn_by(self, submitter: str | None) -> bool:
        return self.status == "cancelled" and self.submitter == submitter


class Round(Frozen):
    """`draw` and `reference` are hashes in the object store. `seed` is revealed when the round closes."""

    id: str
    campaign: str
    number: int
    opened_at: datetime
    closed_at: datetime | None = None
    draw: str
    reference: str | None = None
    leader_id: str | None = None
    reason: str | None = None
    confirms: str | None = None
    void: bool = False
    seed_commitment: str | None = None
    seed: str | None = None


class Draw(Frozen):
    """The seed from which each launch of a round draws its requests, and the version of the `judge` that it is for."""

    seed: str
    judge: int


class LeadChange(Frozen):
    """`submission_id` is None where the lead fell vacant."""

    campaign: str
    submission_id: str | None
    at: datetime
    round_id: str | None
    reason: str


class Seat(Frozen):
    round_id: str
    submission_id: str
    position: int
    role: Literal["leader", "challenger"]
    status: Literal["pending", "scored", "disqualified", "cancelled", "void"] = "pending"
    verdict: Verdict | None = None
    forcing: str | None = None
    settled_at: datetime | None = None


def only_open(candidates: Sequence[OneOf]) -> OneOf:
    """The campaign that is meant where none is named."""
    if not candidates:
        raise Refused("No campaign is open. Open one with `paddock campaign create`.")
    if len(candidates) > 1:
        raise Refused(f"Several campaigns are open: {', '.join(c.name for c in candidates)}. Name one.")
    return candidates[0]


def public_at(manifest: Manifest, patch: Patch, events: Sequence[StageEvent]) -> datetime | None:
    """When a patch becomes public: a set time after its first verdict from a seat. None if it stays private.

    One that a gate rejected owns no fingerprint, so anyone could enter it. A copy would give its original away.
    """
    judged_at = next((event.at for event in events if event.stage == "scored"), None)
    if manifest.publication is None or judged_at is None or patch.copy_of:
        return None
    return judged_at + timedelta(hours=manifest.publication.after_hours)


def round_id(campaign: str, number: int) -> str:
    return f"{campaign}-r{number}"


def patch_id(campaign: str, number: int) -> str:
    return f"{campaign}-p{number}"
