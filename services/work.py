"""Claims on the planned work. Timing needs the device to itself, and the CPU is one device, so work runs in turn."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from domain.errors import PlatformFault
from domain.plan import Backlog, Fault, OpenRound, PendingPatch, Work, plan
from resources import processes
from resources.clock import now
from resources.engines.launcher import DEVICE
from resources.ledger import claims, leases, patches, publication, rounds
from resources.ledger.claims import Claim
from services.contest.engines import baseline_owner, candidate_owner
from services.platform import Platform

log = logging.getLogger("paddock")

LAUNCH_TERM = timedelta(minutes=3)
HEARTBEAT_SECONDS = 15


@dataclass
class Outcome:
    """Set `error` for a failure that raises nothing."""

    error: str | None = None


def backlog(db: sa.Connection) -> Backlog:
    pending = patches.pending(db)
    open_rounds = {}
    for round_ in rounds.open_rounds(db):
        seats = rounds.seats_of_round(db, round_.id)
        waiting = tuple(seat.submission_id for seat in seats if seat.status == "pending")
        updated_at = max([round_.opened_at, *(seat.settled_at for seat in seats if seat.settled_at)])
        open_rounds[round_.campaign] = OpenRound(round_.id, round_.reference is not None, waiting, updated_at)
    return Backlog(
        patches=[PendingPatch(p.id, p.campaign, p.stage, p.committed_at, p.updated_at) for p in pending],
        open_rounds=open_rounds,
        rounds_held={campaign: rounds.held(db, campaign) for campaign in {patch.campaign for patch in pending}},
        unpublished=bool(publication.stale_tables(db)),
        faults=claims.faults(db),
        last_job=claims.last_job(db),
    )


def planned(platform: Platform) -> dict[Work, Fault | None]:
    """The work that is ready, in order, each with its last fault."""
    with platform.ledger.read() as db:
        state = backlog(db)
    return {work: state.faults.get(work) for work in plan(state)}


def claim_next(platform: Platform, is_due: Callable[[Work, Fault | None], bool], *, here: bool) -> Claim | None:
    """None if the device is taken or nothing is due. Unless it is to run `here`, the claim waits for its run."""
    with platform.ledger.write() as db:
        if claims.holding(db, DEVICE):
            return None
        # An idle baseline waits for its round's next seat.
        leases.renew_all(db)
        state = backlog(db)
        work = next((work for work in plan(state) if is_due(work, state.faults.get(work))), None)
        return claims.add(db, work, DEVICE, now() + LAUNCH_TERM, _this_process() if here else None) if work else None


def release_if_abandoned(platform: Platform) -> Claim | None:
    """Ends the claim of a process that died, or of a run that never started, and returns it."""
    with platform.ledger.write() as db:
        claim = claims.holding(db, DEVICE)
        if claim is None or (processes.find(claim.holder) if claim.holder else claim.expires_at > now()):
            return None
        # Taken over first, so that nothing new starts while its engines are cleared away.
        claims.update(db, claim, holder=_this_process())
    release(platform, claim, "Its process was killed." if claim.holder else "Its run did not start.")
    return claim


def release(platform: Platform, claim: Claim, error: str | None) -> None:
    """After a failure no engine is kept: one may be thawed, broken, or have seen its prompts."""
    with platform.ledger.read() as db:
        held = claims.holding(db, DEVICE)
        if held is None or (held.work, held.attempt) != (claim.work, claim.attempt):
            return
        keep = set() if error else _engines_in_use(backlog(db))
    platform.engines.reap(keep)
    with platform.ledger.write() as db:
        claims.end(db, claim, now(), error)


def stop_engines(platform: Platform) -> None:
    """For a process that is leaving. If another is at work, the engines are left to it."""
    release_if_abandoned(platform)
    if claim := _take(platform, Work("teardown"), None, None):
        platform.engines.reap(keep=())
        release(platform, claim, None)


@contextmanager
def holding(platform: Platform, work: Work, attempt: int | None = None, run_id: str | None = None) -> Iterator[Outcome]:
    """Holds the device and keeps the leases alive. It adopts the claim made for this `attempt`, or else waits."""
    waited = False
    while not (claim := _take(platform, work, attempt, run_id)):
        if not release_if_abandoned(platform):
            if not waited:
                log.info("Waiting for the device, which other work holds")
            waited = True
            time.sleep(0.5)
    outcome, finished = Outcome(), threading.Event()
    threading.Thread(target=_heartbeat, args=(platform, finished), daemon=True).start()
    try:
        yield outcome
    except BaseException as error:
        outcome.error = outcome.error or str(error) or type(error).__name__
        raise
    finally:
        finished.set()
        release(platform, claim, outcome.error)


def _take(platform: Platform, work: Work, attempt: int | None, run_id: str | None) -> Claim | None:
    with platform.ledger.write() as db:
        claim = claims.holding(db, DEVICE)
        if not (claim and (claim.work, claim.attempt, claim.run_id) == (work, attempt, None)):
            if claim and claim.holder:
                return None
            if claim:
                # Its run may be queued behind ours for the pool's slot, so waiting for it could never end.
                claims.end(db, claim, now(), None)
            claim = claims.add(db, work, DEVICE, now() + LAUNCH_TERM, None)
        claims.update(db, claim, holder=_this_process(), run_id=run_id)
        leases.renew_all(db)
        return claim


def _heartbeat(platform: Platform, finished: threading.Event) -> None:
    while not finished.wait(HEARTBEAT_SECONDS):
        with suppress(PlatformFault), platform.ledger.write() as db:
            leases.renew_all(db)


def _engines_in_use(state: Backlog) -> set[str]:
    rounds_ = [round_ for round_ in state.open_rounds.values() if round_.pending_seats]
    candidates = {candidate_owner(round_.id, seat) for round_ in rounds_ for seat in round_.pending_seats}
    return candidates | {baseline_owner(round_.id) for round_ in rounds_}


def _this_process() -> str:
    return processes.identity(os.getpid())
