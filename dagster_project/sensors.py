"""The sensors that take a submission to its verdict with nobody watching."""

from functools import cache

import dagster as dg

from dagster_project.claims import release_abandoned_run, tags_for
from dagster_project.jobs import JOBS, partition_set
from paddock.adapters.clock import now
from paddock.adapters.home import Home
from paddock.adapters.ledger.claims import Claim
from paddock.domain.scheduling.plan import is_due
from paddock.services import notices
from paddock.services.contest import inbox
from paddock.services.platform import Platform
from paddock.services.scheduling import work

_platform = cache(Platform)


@dg.sensor(minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
def inbox_files() -> dg.SkipReason:
    """Submits the files dropped in the object store's inbox."""
    taken = inbox.collect(_platform(Home.from_environment()))
    return dg.SkipReason(f"Submitted {', '.join(patch.id for patch in taken)}." if taken else "The inbox is empty.")


@dg.sensor(jobs=JOBS, minimum_interval_seconds=2, default_status=dg.DefaultSensorStatus.RUNNING)
def planned_work(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Claims the work that has a free lane, and asks for its partitions and its runs."""
    platform = _platform(Home.from_environment())
    platform.engine_users.note_daemon()
    release_abandoned_run(platform, context.instance)
    claims = []
    while claim := work.claim_next(platform, lambda _, fault: is_due(fault, now()), here=False):
        claims.append(claim)
    if not claims:
        return dg.SensorResult(skip_reason="Nothing is due, or other work holds the device.")
    # No run key: the claim already keeps work from running twice, and a run key would block its retry.
    requests = [
        dg.RunRequest(job_name=c.work.job, partition_key=c.work.partition or None, tags=run_tags(platform, c))
        for c in claims
    ]
    additions = [
        partitions.build_add_request([c.work.partition]) for c in claims if (partitions := partition_set(c.work.job))
    ]
    return dg.SensorResult(run_requests=requests, dynamic_partitions_requests=additions)


@dg.sensor(minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
def webhook() -> dg.SkipReason:
    """Reports verdicts, changes of the lead and failures to PADDOCK_WEBHOOK_URL."""
    return dg.SkipReason(f"Sent {notices.deliver(_platform(Home.from_environment()))} notices.")


def run_tags(platform: Platform, claim: Claim) -> dict[str, str]:
    """An engine's pod has its own GPU, so only a run that computes on one asks for one."""
    if claim.work.job != "quantize" or not platform.layout.scheduled:
        return tags_for(claim)
    from dagster_project.pods import gpu_run_tags

    return tags_for(claim) | gpu_run_tags(platform.home.settings().kubernetes)
