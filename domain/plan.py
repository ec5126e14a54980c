"""What to do next. The sensors and `paddock run` both follow this plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from domain.contest.records import round_id
from domain.contest.stages import reached

FIRST_RETRY = timedelta(seconds=5)
LONGEST_RETRY = timedelta(minutes=10)
ROUND_JOBS = ("open_round", "seat", "close_round")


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
class Fault:
    failures: int
    at: datetime
    error: str


@dataclass(frozen=True)
class Backlog:
    """The unfinished part of the ledger. `patches` are in order of commitment."""

    patches: Sequence[PendingPatch] = ()
    open_rounds: Mapping[str, OpenRound] = field(default_factory=dict)
    rounds_held: Mapping[str, int] = field(default_factory=dict)
    unpublished: bool = False
    faults: Mapping[Work, Fault] = field(default_factory=dict)
    last_job: str | None = None


def plan(backlog: Backlog) -> list[Work]:
    """All work whose inputs are ready, longest waiting first, so that neither intake nor rounds starve."""
    work = [work for _, work in sorted([*_intake(backlog), *_rounds(backlog)], key=lambda entry: entry[0])]
    if backlog.unpublished:
        # Analysts see each verdict at once, while a burst of patches is not slowed by publishing each one.
        work.insert(0 if backlog.last_job in ROUND_JOBS else len(work), Work("publish"))
    return work


def is_due(fault: Fault | None, now: datetime) -> bool:
    """Work that failed waits twice as long each time."""
    return fault is None or now >= fault.at + min(FIRST_RETRY * 2 ** min(fault.failures - 1, 20), LONGEST_RETRY)


def _intake(backlog: Backlog) -> Iterator[tuple[datetime, Work]]:
    # A campaign's patches are gated one by one, because the earliest to pass owns its fingerprint.
    gating = set()
    for patch in backlog.patches:
        if not reached(patch.stage, "surface_ok"):
            if patch.campaign in gating:
                continue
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
    # One round at a time holds a baseline in memory. A round that cannot start its own does not block the rest.
    if all(Work("open_round", round_.id) in backlog.faults for round_ in backlog.open_rounds.values()):
        queued = [p for p in backlog.patches if p.stage == "round_queued" and p.campaign not in backlog.open_rounds]
        for campaign, since in {patch.campaign: patch.updated_at for patch in reversed(queued)}.items():
            yield since, Work("open_round", round_id(campaign, backlog.rounds_held.get(campaign, 0) + 1))
