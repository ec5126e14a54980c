"""What to do next. The sensors and `paddock run` both follow this plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from paddock.domain.contest.records import round_id
from paddock.domain.contest.stages import DAMAGED, reached

FIRST_RETRY = timedelta(seconds=5)
LONGEST_RETRY = timedelta(minutes=10)
PUBLISHED_AFTER = ("seat", "close_round", "deploy", "assess", "rate")


@dataclass(frozen=True, order=True)
class Work:
    job: str
    partition: str = ""

    def __str__(self) -> str:
        return f"{self.job} {self.partition}".strip()


@dataclass(frozen=True)
class PendingPatch:
    id: str
    campaign: str
    stage: str
    committed_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class OpenRound:
    id: str
    has_reference: bool
    pending_seats: tuple[str, ...]
    updated_at: datetime


@dataclass(frozen=True)
class ActiveModel:
    """A model that may need work. It `needs_engine` if it is pending and has room, or its engine is gone."""

    id: str
    updated_at: datetime
    needs_engine: bool = False
    needs_assessing: bool = False
    needs_quantizing: bool = False


@dataclass(frozen=True)
class Fault:
    failures: int
    at: datetime
    error: str


@dataclass(frozen=True)
class Backlog:
    """The unfinished part of the ledger. `patches` are in order of commitment.

    Those that `ended_early` were gated outside a run, and need one only so that Dagster shows their checks.
    """

    patches: Sequence[PendingPatch] = ()
    open_rounds: Mapping[str, OpenRound] = field(default_factory=dict)
    rounds_held: Mapping[str, int] = field(default_factory=dict)
    models: Sequence[ActiveModel] = ()
    unjudged_since: datetime | None = None
    unrated: bool = False
    unpublished: bool = False
    faults: Mapping[Work, Fault] = field(default_factory=dict)
    last_job: str | None = None
    rounds_at_once: int = 1
    ended_early: Mapping[str, datetime] = field(default_factory=dict)


def plan(backlog: Backlog) -> list[Work]:
    """All work whose inputs are ready, longest waiting first, so that neither track starves the other."""
    work = [
        work for _, work in sorted([*_intake(backlog), *_rounds(backlog), *_arena(backlog)], key=lambda entry: entry[0])
    ]
    if backlog.unpublished:
        # Analysts see each verdict at once, while a burst of patches is not slowed by publishing each one.
        # Closing a round takes a moment, so its last verdict is published with its result.
        is_closing = bool(work) and work[0].job == "close_round" and work[0] not in backlog.faults
        work.insert(int(is_closing) if backlog.last_job in PUBLISHED_AFTER else len(work), Work("publish"))
    if backlog.unrated:
        # Votes may never stop coming, so other work has a turn between two fits.
        work.insert(len(work) if backlog.last_job in ("rate", "publish") else 0, Work("rate"))
    return work


def is_due(fault: Fault | None, now: datetime) -> bool:
    """Whether work may be tried now. After each failure in a row, it waits twice as long."""
    return fault is None or now >= fault.at + min(FIRST_RETRY * 2 ** min(fault.failures - 1, 20), LONGEST_RETRY)


def is_damaged(patch_id: str, faults: Mapping[Work, Fault]) -> bool:
    """Whether the patch's last intake found its stored file damaged. Later patches do not wait for such a one."""
    fault = faults.get(Work("intake", patch_id))
    return fault is not None and DAMAGED in fault.error


def _intake(backlog: Backlog) -> Iterator[tuple[datetime, Work]]:
    yield from ((at, Work("intake", patch_id)) for patch_id, at in backlog.ended_early.items())
    # A campaign's patches are gated one by one, because the earliest to pass owns its fingerprint.
    gating = set()
    for patch in backlog.patches:
        if not reached(patch.stage, "surface_ok"):
            if patch.campaign in gating:
                continue
            if not is_damaged(patch.id, backlog.faults):
                gating.add(patch.campaign)
        if not reached(patch.stage, "round_queued"):
            yield patch.committed_at, Work("intake", patch.id)


def _rounds(backlog: Backlog) -> Iterator[tuple[datetime, Work]]:
    for round_ in backlog.open_rounds.values():
        if not round_.pending_seats:
            yield round_.updated_at, Work("close_round", round_.id)
        elif not round_.has_reference:
            yield round_.updated_at, Work("open_round", round_.id)
        else:
            yield from ((round_.updated_at, Work("seat", seat)) for seat in round_.pending_seats)
    # A round holds a baseline in its device's memory. One whose work keeps failing does not block the rest.
    if sum(not _is_stuck(round_, backlog) for round_ in backlog.open_rounds.values()) < backlog.rounds_at_once:
        queued = [p for p in backlog.patches if p.stage == "round_queued" and p.campaign not in backlog.open_rounds]
        for campaign, since in {patch.campaign: patch.updated_at for patch in reversed(queued)}.items():
            yield since, Work("open_round", round_id(campaign, backlog.rounds_held.get(campaign, 0) + 1))


def _is_stuck(round_: OpenRound, backlog: Backlog) -> bool:
    seats = [Work("seat", seat) for seat in round_.pending_seats]
    return Work("open_round", round_.id) in backlog.faults or (bool(seats) and all(s in backlog.faults for s in seats))


def _arena(backlog: Backlog) -> Iterator[tuple[datetime, Work]]:
    for model in backlog.models:
        if model.needs_quantizing:
            yield model.updated_at, Work("quantize", model.id)
        elif model.needs_engine or model.needs_assessing:
            yield model.updated_at, Work("deploy" if model.needs_engine else "assess", model.id)
    if backlog.unjudged_since:
        yield backlog.unjudged_since, Work("judge")
