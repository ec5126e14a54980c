"""The sensors that take a submission to its verdict with nobody watching."""

from functools import cache

import dagster as dg

from dagster_project.claims import release_abandoned_run, tags_for
from dagster_project.jobs import JOBS, partition_set
from domain.plan import is_due
from resources.clock import now
from resources.home import Home
from services import work
from services.contest import inbox
from services.platform import Platform

_platform = cache(Platform)


@dg.sensor(minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
def inbox_files() -> dg.SkipReason:
    """Submits the files dropped in the object store's inbox."""
    taken = inbox.collect(_platform(Home.from_environment()))
    return dg.SkipReason(f"Submitted {', '.join(patch.id for patch in taken)}." if taken else "The inbox is empty.")


@dg.sensor(jobs=JOBS, minimum_interval_seconds=2, default_status=dg.DefaultSensorStatus.RUNNING)
def planned_work(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Claims the next piece of the plan, and asks for its partition and its run."""
    platform = _platform(Home.from_environment())
    platform.device.note_daemon()
    release_abandoned_run(platform, context.instance)
    claim = work.claim_next(platform, lambda _, fault: is_due(fault, now()), here=False)
    if claim is None:
        return dg.SensorResult(skip_reason="Nothing is due, or other work holds the device.")
    partitions, key = partition_set(claim.work.job), claim.work.partition
    # No run key: the claim already keeps work from running twice, and a run key would block its retry.
    request = dg.RunRequest(job_name=claim.work.job, partition_key=key or None, tags=tags_for(claim))
    additions = [partitions.build_add_request([key])] if partitions else []
    return dg.SensorResult(run_requests=[request], dynamic_partitions_requests=additions)
