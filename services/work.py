"""Claims on the planned work. The CPU is one device, so work runs in turn."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from domain.errors import PlatformFault
from domain.plan import Fault, Work, plan
from resources import processes
from resources.clock import now
from resources.engines.launcher import DEVICE
from resources.ledger import claims, leases
from resources.ledger.claims import Claim
from services.backlog import backlog, engines_in_use
from services.platform import Platform

log = logging.getLogger("paddock")

LAUNCH_TERM = timedelta(minutes=3)
HEARTBEAT_SECONDS = 15


@dataclass
class Outcome:
    """Set `error` for a failure that raises nothing."""

    error: str | None = None


def planned(platform: Platform) -> dict[Work, Fault | None]:
    """The work that is ready, in order, each with its last fault."""
    with platform.ledger.read() as db:
        state = backlog(platform, db)
    return {work: state.faults.get(work) for work in plan(state)}


def claim_next(platform: Platform, is_due: Callable[[Work, Fault | None], bool], *, here: bool) -> Claim | None:
    """None if the device is taken or nothing is due. Unless it is to run `here`, the claim waits for its run.

    Only the daemon restarts engines that no work needs, since a process that works here is about to leave.
    """
    alive = None if here else {engine.lease.owner for engine in platform.engines.every()}
    with platform.ledger.write() as db:
        leases.renew_all(db)
        if claims.holding(db, DEVICE):
            return None
        state = backlog(platform, db, alive)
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
    """After a failure no round's engine is kept: one may be thawed, broken, or have seen its prompts."""
    with platform.ledger.read() as db:
        held = claims.holding(db, DEVICE)
        if held is None or (held.work, held.attempt) != (claim.work, claim.attempt):
            return
        keep = engines_in_use(platform, db, rounds_too=not error)
    platform.engines.reap(keep)
    with platform.ledger.write() as db:
        claims.end(db, claim, now(), error)


def reap_if_idle(platform: Platform, *, everything: bool = False) -> None:
    """Ends the engines that nothing needs. If work is under way, that is left to it."""
    release_if_abandoned(platform)
    if claim := _take(platform, Work("reap"), None, None):
        if everything:
            platform.engines.reap(keep=())
        release(platform, claim, None)


@contextmanager
def present(platform: Platform) -> Iterator[None]:
    """Engines keep running while any process is present. The last to leave ends them."""
    try:
        with platform.device.present(), _renewing_leases(platform):
            yield
    finally:
        if platform.device.is_deserted:
            reap_if_idle(platform, everything=True)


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
    outcome = Outcome()
    try:
        with _renewing_leases(platform):
            yield outcome
    except BaseException as error:
        outcome.error = outcome.error or str(error) or type(error).__name__
        raise
    finally:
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


@contextmanager
def _renewing_leases(platform: Platform) -> Iterator[None]:
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            with suppress(PlatformFault), platform.ledger.write() as db:
                leases.renew_all(db)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _this_process() -> str:
    return processes.identity(os.getpid())
