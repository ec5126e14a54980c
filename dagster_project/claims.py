"""Ties a Dagster run to its claim in the ledger."""

import os
from collections.abc import Iterator

import dagster as dg

from paddock.adapters import processes
from paddock.adapters.ledger.claims import Claim
from paddock.domain.scheduling.plan import Work
from paddock.services.devices import BY_HAND
from paddock.services.platform import Platform
from paddock.services.scheduling import work

ATTEMPT_TAG = "paddock/attempt"
PROCESS_TAG = "paddock/process"
INTERRUPTED = "The run was interrupted."


def tags_for(claim: Claim) -> dict[str, str]:
    return {ATTEMPT_TAG: str(claim.attempt)}


@dg.resource(description="The stores of PADDOCK_HOME. A run holds the device for as long as it has this resource.")
def platform_resource(context: dg.InitResourceContext) -> Iterator[Platform]:
    run, instance, platform = context.run, context.instance, Platform()
    assert run is not None and instance is not None
    instance.add_run_tags(run.run_id, {PROCESS_TAG: f"{run.run_id} {processes.identity(os.getpid())}"})
    claimed, attempt = BY_HAND, None
    if run.tags.get(ATTEMPT_TAG, "").isdigit():
        claimed, attempt = Work(run.job_name, run.tags.get("dagster/partition", "")), int(run.tags[ATTEMPT_TAG])
    with work.holding(platform, claimed, attempt, run.run_id) as outcome:
        platform.check()
        try:
            yield platform
        finally:
            outcome.error = step_failure(instance, run.run_id)


def step_failure(instance: dg.DagsterInstance, run_id: str) -> str | None:
    """The message of the error that failed a step, without Dagster's wrapping."""
    for record in instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_FAILURE).records:
        error = record.event_log_entry.get_dagster_event().step_failure_data.error
        if error and error.cls_name == "DagsterExecutionInterruptedError":
            return INTERRUPTED
        if error and error.cause and error.cls_name == "DagsterExecutionStepExecutionError":
            error = error.cause
        if error and "." in error.message.partition(": ")[0]:
            return error.message.partition(": ")[2].strip() or error.cls_name
        return error.message.strip() if error else "A step failed."
    return None


def release_abandoned_run(platform: Platform, instance: dg.DagsterInstance) -> None:
    """Dagster cannot tell that a run was killed, and would keep its slot in the pool for ever."""
    while work.release_if_abandoned(platform):
        pass
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING])
    for run in instance.get_runs(started):
        # A re-execution inherits its parent's tags, so the process is tagged with the run's id too.
        owner, _, process = run.tags.get(PROCESS_TAG, "").partition(" ")
        # Dagster's own monitoring watches the runs that are pods.
        is_visible = processes.is_here(process) or not platform.ledger.is_shared
        if owner == run.run_id and is_visible and not processes.find(process):
            instance.report_run_failed(run, "Its process was killed. Paddock plans the work again.")
