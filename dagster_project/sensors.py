"""The sensors that take a submission to its verdict with nobody watching. All but one only look, and ask for runs."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import takewhile
from typing import Any

import dagster as dg

from dagster_project.claims import UNDER_WAY, launched_work, record_failed_starts, release_abandoned_run, tags_for
from dagster_project.following import catch_up, follow, report_changes
from dagster_project.jobs import notify, partition_set, read_chain
from dagster_project.retention import OWN_TAGS
from paddock.adapters.clock import now
from paddock.adapters.home import Home
from paddock.adapters.ledger.claims import Claim
from paddock.adapters.webhook import URL as WEBHOOK_URL
from paddock.domain.scheduling.plan import Fault, is_due
from paddock.services import notices
from paddock.services.contest import chain, inbox
from paddock.services.contest.rewards import age_rewards
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from paddock.services.upkeep.garbage import forget_conversations

PlatformOf = Callable[[dg.SensorEvaluationContext], Platform]
# Each tick costs the daemon some CPU, so a sensor that has nothing to watch ticks seldom, until the code is reloaded.
_UNUSED_SECONDS = 120


def sensors(platform_of: PlatformOf, home: Home, jobs: Sequence[Any]) -> list[dg.SensorDefinition]:
    def sensor(tick: Callable[[Any, Platform], Any], seconds: int, **targets: Any) -> dg.SensorDefinition:
        return dg.SensorDefinition(
            tick.__name__,
            evaluation_fn=lambda context: tick(context, platform_of(context)),
            description=tick.__doc__,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
            **targets,
        )

    return [
        sensor(inbox_files, 10, job_name="inbox"),
        sensor(chain_blocks, 12 if home.settings().chain else _UNUSED_SECONDS, job=read_chain),
        sensor(planned_work, 2, jobs=jobs),
        sensor(webhook, 5 if os.environ.get(WEBHOOK_URL) else _UNUSED_SECONDS, job=notify),
        sensor(daemon_heartbeat, 15),
    ]


def inbox_files(context: dg.SensorEvaluationContext, platform: Platform) -> dg.RunRequest | dg.SkipReason:
    """Asks for a run when files have been dropped in the object store's inbox."""
    if inbox.has_settled_files(platform):
        return _one_run(context.instance, "inbox")
    return dg.SkipReason("The inbox is empty.")


def chain_blocks(context: dg.SensorEvaluationContext, platform: Platform) -> dg.RunRequest | dg.SkipReason:
    """Moves its cursor over finalised blocks that hold nothing for us, and asks for a run at the first that does."""
    if (settings := platform.home.settings().chain) is None:
        return dg.SkipReason("paddock.toml names no chain.")
    if isinstance(request := _one_run(context.instance, "read_chain"), dg.SkipReason):
        return request
    gap, has_more = chain.look_ahead(platform, settings, chain.Gap(**json.loads(context.cursor or "{}")))
    context.update_cursor(json.dumps(asdict(gap)))
    if has_more:
        return dg.RunRequest(run_config={"ops": {"record_blocks": {"config": asdict(gap)}}})
    return dg.SkipReason(f"There is nothing new up to block {gap.through}.")


def planned_work(context: dg.SensorEvaluationContext, platform: Platform) -> dg.SensorResult:
    """Asks for the runs and partitions of the work that has a free lane. Each run then takes its own claim."""
    wanted = partial(work.next_claims, platform, lambda _, fault: is_due(fault, now()))
    # The ledger is asked first, since opening Dagster's instance costs more than all the rest of a tick.
    claims = wanted(())
    if claims and (launched := launched_work(context.instance)):
        claims = wanted(launched)
    if not claims:
        return dg.SensorResult(skip_reason="Nothing is due, or other work holds the device.")
    # No run key, which would block a retry.
    requests = [
        dg.RunRequest(job_name=c.work.job, partition_key=c.work.partition or None, tags=run_tags(platform, c))
        for c in claims
    ]
    additions = [
        partitions.build_add_request([c.work.partition]) for c in claims if (partitions := partition_set(c.work.job))
    ]
    return dg.SensorResult(run_requests=requests, dynamic_partitions_requests=additions)


def webhook(context: dg.SensorEvaluationContext, platform: Platform) -> dg.RunRequest | dg.SkipReason:
    """Asks for a run when there are notices for PADDOCK_WEBHOOK_URL."""
    if notices.are_waiting(platform):
        return _one_run(context.instance, "notify")
    return dg.SkipReason("There is no notice to send.")


def daemon_heartbeat(context: dg.SensorEvaluationContext, platform: Platform) -> dg.SkipReason:
    """Shows submissions' statuses, keeps the engines alive, and clears away runs that died. Leave it running."""
    if context.last_tick_completion_time is None:
        return dg.SkipReason("A first tick, or a previewed one, changes nothing.")
    work.keep_engines(platform)
    release_abandoned_run(platform, context.instance)
    record_failed_starts(platform, context.instance)
    catch_up(platform, context.instance)
    age_rewards(platform)
    forget_conversations(platform)
    follow(platform, partial(dg.DagsterInstance.from_ref, context.instance.get_ref()))
    report_changes(platform, context.instance)
    return dg.SkipReason("The daemon is alive.")


def run_tags(platform: Platform, claim: Claim) -> dict[str, str]:
    """A planned run's tags. An engine's pod has its own GPU, so only a run that quantises asks for one.

    That is beyond what `deploy/dagster-values.yaml` gives every run. The run launcher reads no step's tags.
    """
    if claim.work.job != "quantize" or platform.site.local:
        return tags_for(claim)
    settings = platform.home.settings().kubernetes
    gpu = {settings.gpu_resource: "1"}
    config = {
        "container_config": {"resources": {"requests": gpu, "limits": gpu}},
        "pod_spec_config": {
            "node_selector": settings.node_selector,
            "tolerations": [each.model_dump(exclude_none=True) for each in settings.tolerations],
        },
    }
    return tags_for(claim) | {"dagster-k8s/config": json.dumps(config, sort_keys=True)}


def _one_run(instance: dg.DagsterInstance, job: str) -> dg.RunRequest | dg.SkipReason:
    """A request, unless the job is running. After a failure it waits, as planned work does."""
    latest = instance.get_run_records(dg.RunsFilter(job_name=job, tags=OWN_TAGS), limit=8)
    if any(record.dagster_run.status in UNDER_WAY for record in latest):
        return dg.SkipReason(f"A run of {job} is under way.")
    failed = list(takewhile(lambda record: record.dagster_run.is_failure, latest))
    if failed and not is_due(Fault(len(failed), failed[0].update_timestamp, ""), now()):
        return dg.SkipReason(f"The last run of {job} failed, and the next is put off.")
    return dg.RunRequest()
