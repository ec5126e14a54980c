"""Works off the plan with no daemon: the same jobs as the sensor launches, in this process."""

import logging
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from multiprocessing.connection import Connection

import dagster as dg
import sqlalchemy as sa
from filelock import FileLock

from dagster_project.claims import INTERRUPTED, release_abandoned_run, step_failure, tags_for
from dagster_project.definitions import defs
from dagster_project.following import catch_up
from dagster_project.jobs import partition_set
from paddock.adapters.ledger.claims import Claim
from paddock.domain.errors import PaddockError, PlatformFault
from paddock.domain.scheduling.plan import Work
from paddock.services import notices
from paddock.services.contest import inbox
from paddock.services.contest.chain import read_chain
from paddock.services.contest.rewards import age_rewards
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from paddock.services.scheduling.instance import instance_folder
from paddock.services.scheduling.watching import is_settled
from paddock.services.upkeep.garbage import forget_conversations
from paddock.services.warehouse.query import ensure_catalog

log = logging.getLogger("paddock")

TRIES = 3
_NO_CONSOLE_LOG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def work_off(platform: Platform, until: Callable[[], bool] = lambda: False) -> list[Work]:
    """Does the pending work, and returns it. Work that fails is tried again, and then left for a later run."""
    done: list[Work] = []
    failures: Counter[Work] = Counter()
    platform.check()
    ensure_catalog(platform)
    _report(platform)
    age_rewards(platform)
    forget_conversations(platform)
    try:
        read_chain(platform)
    except PlatformFault as fault:
        log.warning("%s The next run goes on from the last block that was read.", fault)
    with open_instance(platform) as instance, work.using_engines(platform):
        catch_up(platform, instance)
        while inbox.waiting_files(platform) or any(failures[each] < TRIES for each in work.planned(platform)):
            if until():
                return done
            if inbox.has_settled_files(platform) and (error := _run(instance, Work("inbox"), {})):
                raise PlatformFault(f"The inbox cannot be emptied: {error}")
            release_abandoned_run(platform, instance)
            claim = work.claim_next(platform, lambda each, _: failures[each] < TRIES, here=True)
            if claim is None:
                time.sleep(0.5)
            elif error := execute(platform, instance, claim):
                failures[claim.work] += 1
                log.warning("%s failed (try %d of %d): %s", claim.work, failures[claim.work], TRIES, error)
                time.sleep(1)
            else:
                done.append(claim.work)
            if claim:
                _report(platform)
    if left := {each: fault for each, fault in work.planned(platform).items() if fault and failures[each]}:
        causes = "\n".join(f"{each}: {fault.error}" for each, fault in left.items())
        raise PlatformFault(f"Some work failed, and counts against no submitter. `paddock run` tries again.\n{causes}")
    return done


def execute(platform: Platform, instance: dg.DagsterInstance, claim: Claim) -> str | None:
    """Runs the claim's job, and returns its error."""
    error: str | None = INTERRUPTED
    try:
        error = _run(instance, claim.work, tags_for(claim))
    finally:
        # The run releases the claim itself, unless it failed before it could adopt it.
        work.release(platform, claim, error)
    return error


def _run(instance: dg.DagsterInstance, wanted: Work, tags: dict[str, str]) -> str | None:
    try:
        if partitions := partition_set(wanted.job):
            instance.add_dynamic_partitions(str(partitions.name), [wanted.partition])
        result = defs.resolve_job_def(wanted.job).execute_in_process(
            run_config=_NO_CONSOLE_LOG,
            instance=instance,
            partition_key=wanted.partition or None,
            tags=tags,
            raise_on_error=False,
        )
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    error = None if result.success else step_failure(instance, result.run_id) or "The run could not start."
    # Dagster turns Ctrl-C into a failed step, which must not be tried again.
    if error == INTERRUPTED:
        raise KeyboardInterrupt
    return error


def _report(platform: Platform) -> None:
    try:
        notices.deliver(platform)
    except PlatformFault as fault:
        log.warning("%s", fault)


@contextmanager
def open_instance(platform: Platform) -> Iterator[dg.DagsterInstance]:
    # A run's resource finds its home as it does under the daemon.
    os.environ.update(platform.home.environment())
    folder = instance_folder(platform.home)
    with FileLock(folder / ".lock"):
        instance = dg.DagsterInstance.from_config(str(folder))
    with instance:
        yield instance


def _keep_connections(platform: Platform) -> None:
    """Dagster opens a SQLite event log anew for each statement, which would take over half of a large `publish`.

    It has no setting for that, so its module is given engines that last. Only Paddock's own worker does this.
    """

    @lru_cache(4)
    def lasting(url: str) -> sa.Engine:
        engine = sa.create_engine(url, connect_args={"timeout": 60})
        vars(engine)["dispose"] = lambda: None
        return engine

    with open_instance(platform) as instance:
        if hasattr(storage := instance.event_log_storage, "path_for_shard"):
            vars(sys.modules[type(storage).__module__])["create_engine"] = lambda url, **_: lasting(url)


def main() -> None:
    """The worker that `run_worker` starts. It sends back its log, and then the work that was done or the error."""
    parent, submission_id = Connection(int(sys.argv[1]), readable=False), sys.argv[2]

    class ToParent(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            parent.send(logging.makeLogRecord({"levelno": record.levelno, "msg": record.getMessage()}))

    log.addHandler(ToParent())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        _keep_connections(platform := Platform())
        parent.send(work_off(platform, lambda: bool(submission_id) and is_settled(platform, submission_id)))
    except PaddockError as error:
        parent.send(PlatformFault(str(error)))
    except (OSError, KeyboardInterrupt) as error:
        parent.send(error)
