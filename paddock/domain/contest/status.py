"""What submitters and operators read about patches, rounds and campaigns."""

from datetime import datetime
from typing import Any, Literal

from paddock.domain.checks import Check
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.records import Campaign, LeadChange, Round
from paddock.domain.frozen import Frozen
from paddock.judge.audit.findings import Behaviour
from paddock.judge.verdict import LevelResult, Score


class GateReport(Frozen):
    """`stage` is the one that failed, or else the last one passed."""

    ok: bool
    stage: str
    reason: str | None
    patch_hash: str
    fingerprint: str | None
    checks: tuple[Check, ...]


class Submitted(Frozen):
    """It is not `new` where the same bytes were sent before."""

    id: str
    campaign: str
    status: str
    patch_hash: str
    hotkey: str | None
    commit_block: int | None
    payment_block: int | None
    payment_tx: str | None
    new: bool
    payment_index: int | None = None
    sealed_hash: str | None = None
    reveal_by: datetime | None = None


class StageStatus(Frozen):
    stage: str
    phase: str
    state: Literal["passed", "failed", "waiting", "skipped"]
    at: datetime | None
    evidence: dict[str, Any]


class PatchStatus(ContestRow):
    """A leader is seated again in each round, and `stages` then holds the latest of each.

    `audit` is empty until the patch is about to lead. `warnings` come from checks that passed, or tested nothing.
    A pending patch has a `queue_place`, from 1, until it is `seated_in` a round. Once its campaign has held a round it
    has an `expected_wait_s`, which is 0 if it takes longer than the last ones did.
    A sealed entry's `patch_hash` is empty until it is revealed. From `public_at`, anyone may read and verify the patch.
    """

    id: str
    committed_at: datetime
    settled_at: datetime | None
    patch_hash: str
    fingerprint: str | None
    image_digest: str | None
    hotkey: str | None
    commit_block: int | None
    payment_block: int | None
    payment_tx: str | None
    levels: tuple[LevelResult, ...]
    rounds: tuple[Round, ...]
    stages: tuple[StageStatus, ...]
    platform_fault: str | None
    log: str | None
    log_tail: str | None
    audit: tuple[Behaviour, ...] = ()
    warnings: tuple[str, ...] = ()
    sent: str | None = None
    prefix_reuse: float | None = None
    traffic_prefix_reuse: float | None = None
    rule: str = "time_saved"
    queue_place: int | None = None
    seated_in: str | None = None
    expected_wait_s: float | None = None
    payment_index: int | None = None
    sealed_hash: str | None = None
    reveal_by: datetime | None = None
    awaits_reveal: bool = False
    fetch_error: str | None = None
    copy_of: str | None = None
    public_at: datetime | None = None

    @property
    def wait_in_words(self) -> str:
        if self.expected_wait_s is None:
            return "no estimate until a round has been held"
        if not self.expected_wait_s:
            return "it takes longer than the last ones did"
        return f"about {max(1, round(self.expected_wait_s / 60))} min to its verdict"

    @property
    def is_settled(self) -> bool:
        """It has its verdict, and if it was scored, it is known whether it leads."""
        challenging = self.status == "scored" and not self.leader and not all(r.closed_at for r in self.rounds)
        return not (self.status == "pending" or challenging)


class SeatStatus(Frozen):
    submission_id: str
    name: str
    submitter: str
    role: str
    status: str
    score: Score | None
    lost_to: str | None


class RoundStatus(Round):
    seats: tuple[SeatStatus, ...]


class CampaignStatus(Campaign):
    """`leader_history` is oldest first."""

    status: Literal["open", "closed"]
    next_seed_commitment: str
    leader_history: tuple[LeadChange, ...]


class Finding(Frozen):
    name: str
    round_id: str | None
    ok: bool
    found: str


class Verification(Frozen):
    id: str
    status: str
    ok: bool
    findings: tuple[Finding, ...]
