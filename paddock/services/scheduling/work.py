"""Claims on the planned work. Each is on a lane, which has one claim at a time."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import sqlalchemy as sa

from paddock.adapters import processes
from paddock.adapters.clock import now
from paddock.adapters.ledger import claims, counters, leases, reservations
from paddock.adapters.ledger.claims import Claim
from paddock.domain.errors import PlatformFault
from paddock.domain.scheduling.devices import CPU, collides
from paddock.domain.scheduling.plan import Fault, Work, plan
from paddock.services.devices import lane_for
from paddock.services.platform import Platform
from paddock.services.scheduling.backlog import GATED_EARLY, backlog, engines_in_use

log = logging.getLogger("paddock")

HEARTBEAT_SECONDS = 15
DID_NOT_START = "Its run did not start."

Due = Callable[[Work, Fault | None], bool]


@dataclass
class Outcome:
    """How claimed work ended. Set `error` for a failure that raises nothing."""

    error: str | None = None


def planned(platform: Platform) -> dict[Work, Fault | None]:
    """The work that is ready, in order, each with its last fault."""
    with platform.ledger.read() as db:
        state = backlog(platform, db)
    return {work: state.faults.get(work) for work in plan(state)}


def claim_next(platform: Platform, is_due: Due, *, here: bool) -> Claim | None:
    """Claims the first work that is due and has a free lane. Unless it is to run `here`, it waits for its run."""
    alive = None if here else _engine_owners(platform)
    with platform.ledger.write() as db:
        leases.renew_all(db)
        return next(_claim_each(platform, db, is_due, alive), None)


def next_claims(platform: Platform, is_due: Due, launched: Collection[Work]) -> list[Claim]:
    """The claims that runs would get if they started now, after those already `launched`. Nothing is changed."""
    if launched and not platform.layout.parallel:
        return []
    alive = _engine_owners(platform)
    with platform.ledger.dry_run() as db:
        for work in launched:
            _claim_if_free(platform, db, work, here=False)
        return list(_claim_each(platform, db, lambda work, fault: work not in launched and is_due(work, fault), alive))


def record_failed_start(platform: Platform, work: Work, attempt: int) -> None:
    """Counts a run that failed before it could take its claim, so that the next one is put off."""
    with platform.ledger.write() as db:
        if claims.attempts(db, work) < attempt and all(claim.work != work for claim in claims.live(db)):
            claims.end(db, claims.add(db, work, CPU, now(), None), now(), DID_NOT_START)


def keep_engines(platform: Platform) -> None:
    """Keeps the engines running for a while, on behalf of a daemon."""
    platform.engine_users.note_daemon()
    with platform.ledger.write() as db:
        leases.renew_all(db)


def release_if_abandoned(platform: Platform) -> Claim | None:
    """Ends a claim of a process that died, or of a run that never started, and returns it."""
    with platform.ledger.write() as db:
        if (claim := next((each for each in claims.live(db) if _is_abandoned(platform, each)), None)) is None:
            return None
        # Taken over first, so that nothing new starts while its engines are cleared away.
        claims.update(db, claim, holder=_this_process(), expires_at=now() + leases.TERM)
    release(platform, claim, "Its process was killed." if claim.holder else DID_NOT_START)
    return claim


def release(platform: Platform, claim: Claim, error: str | None) -> None:
    """Ends a claim and the engines that nothing needs. After a failure, its round's engines are not to be trusted."""
    with platform.ledger.read() as db:
        if not any((held.work, held.attempt) == (claim.work, claim.attempt) for held in claims.live(db)):
            return
        keep, among = _needed(platform, db, claim, error), leases.every(db)
    try:
        platform.engines.reap(keep, among)
    except PlatformFault as fault:
        error = error or str(fault)
    with platform.ledger.write() as db:
        # A GPU is free only once its engine has ended.
        running = {name for lease in leases.every(db) for name in (lease.owner, lease.owner.partition("/")[0])}
        reservations.keep_only(db, _needed(platform, db, claim, error) | running)
        claims.end(db, claim, now(), error)
        if claim.work.job == "intake" and not error:
            counters.remove(db, GATED_EARLY + claim.work.partition)


def reap_if_idle(platform: Platform, *, everything: bool = False) -> None:
    """Ends the engines that nothing needs. If work is under way, that is left to it, as it always is in a cluster."""
    if not platform.site.local:
        return
    release_if_abandoned(platform)
    if claim := _take(platform, Work("reap"), None, None, only_if_idle=True):
        if everything:
            platform.engines.reap(keep=())
        release(platform, claim, None)


@contextmanager
def using_engines(platform: Platform) -> Iterator[None]:
    """Keeps the engines running for this process. The last process to leave ends them."""
    try:
        with platform.engine_users.held(), renewing(platform, None):
            yield
    finally:
        if platform.engine_users.is_deserted:
            reap_if_idle(platform, everything=True)


@contextmanager
def holding(
    platform: Platform, work: Work, attempt: int | None = None, run_id: str | None = None, gpus: int = 0
) -> Iterator[Outcome]:
    """Holds the work's lane and keeps the leases alive. It adopts the claim made for this `attempt`, or else waits."""
    waited = False
    while not (claim := _take(platform, work, attempt, run_id, gpus)):
        if not release_if_abandoned(platform):
            if not waited:
                log.info("Waiting for the device, which other work holds")
            waited = True
            time.sleep(0.5)
    outcome = Outcome()
    try:
        with renewing(platform, claim):
            if work.job not in ("seat", "publish"):
                # A patch that waits for its seat could hog the CPU, and make this work miss a time limit.
                platform.engines.stop_those_ahead()
            yield outcome
    except BaseException as error:
        outcome.error = outcome.error or str(error) or type(error).__name__
        raise
    finally:
        release(platform, claim, outcome.error)


def _claim_each(platform: Platform, db: sa.Connection, is_due: Due, alive: set[str] | None) -> Iterator[Claim]:
    """Claims the due work in order. Only a daemon gives `alive`, so only it restarts engines that no work needs."""
    if platform.layout.parallel or not claims.live(db):
        state = backlog(platform, db, alive)
        for work in plan(state):
            if is_due(work, state.faults.get(work)) and (claim := _claim_if_free(platform, db, work, alive is None)):
                yield claim
                if not platform.layout.parallel:
                    return


def _claim_if_free(platform: Platform, db: sa.Connection, work: Work, here: bool) -> Claim | None:
    live = claims.live(db)
    if any(claim.work == work for claim in live) or (found := lane_for(platform.layout, db, work)) is None:
        return None
    if collides(found[0], [claim.device for claim in live]):
        return None
    reservations.add(db, found[1])
    term, holder = (leases.TERM, _this_process()) if here else (platform.site.launch_term, None)
    return claims.add(db, work, found[0], now() + term, holder)


def _engine_owners(platform: Platform) -> set[str]:
    return {engine.lease.owner for engine in platform.engines.every()}


def _take(
    platform: Platform, work: Work, attempt: int | None, run_id: str | None, gpus: int = 0, only_if_idle: bool = False
) -> Claim | None:
    layout = platform.layout
    with platform.ledger.write() as db:
        live = claims.live(db)
        if not (claim := next((c for c in live if (c.work, c.attempt, c.run_id) == (work, attempt, None)), None)):
            if (found := lane_for(layout, db, work, gpus)) is None:
                return None
            in_the_way = [c for c in live if c.work == work or collides(found[0], [c.device])]
            if any(each.holder for each in (live if only_if_idle else in_the_way)):
                return None
            for unlaunched in in_the_way:
                # Its run may be queued behind ours for the pool's slot, so waiting for it could never end.
                claims.end(db, unlaunched, now(), None)
            reservations.add(db, found[1])
            claim = claims.add(db, work, found[0], now(), None)
        claims.update(db, claim, holder=_this_process(), run_id=run_id, expires_at=now() + leases.TERM)
        leases.renew_all(db)
        return claim


def _needed(platform: Platform, db: sa.Connection, ending: Claim, error: str | None) -> set[str]:
    """The owners of the engines and reservations that stay, which include those that other claims are using."""
    lanes, held = {claim.device for claim in claims.live(db)} - {ending.device}, reservations.every(db)
    busy = {hold.holder for hold in held if hold.device in lanes}
    own = {hold.holder for hold in held if collides(ending.device, [hold.device])}
    spoilt = own.__contains__ if platform.layout.parallel else lambda _: True
    in_use = engines_in_use(db, lambda round_id: not (error and spoilt(round_id)))
    return in_use | busy | {lease.owner for lease in leases.every(db) if lease.owner.partition("/")[0] in busy}


def _is_abandoned(platform: Platform, claim: Claim) -> bool:
    """Whether the claim's process is gone. One on another machine is known only by its heartbeat."""
    if claim.holder and (processes.is_here(claim.holder) or not platform.ledger.is_shared):
        return processes.find(claim.holder) is None
    return claim.expires_at <= now()


@contextmanager
def renewing(platform: Platform, claim: Claim | None) -> Iterator[None]:
    """Keeps the engines' leases, and the claim, from running out."""
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            with suppress(PlatformFault), platform.ledger.write() as db:
                leases.renew_all(db)
                if claim and not claims.update(db, claim, expires_at=now() + leases.TERM) and not finished.is_set():
                    log.warning("%s was silent for too long, and another worker has taken it over", claim.work)
                    finished.set()
                    os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _this_process() -> str:
    return processes.identity(os.getpid())
