"""Makes an asset from a function that calls a service and returns a `Report`."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dagster as dg

from dagster_project.resources.stores import using
from paddock.domain.checks import Check
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.services.platform import Platform

Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation
Context = dg.OpExecutionContext | dg.AssetExecutionContext
# It is the whole table's, so it is no part of a partition's version.
TOTAL_ROWS = "dagster/row_count"
PLANNED_TAG = "paddock/planned"
STORED = ("platform", "ledger", "objects")
ON_ENGINES = (*STORED, "registry", "engines", "hub")


@dataclass(frozen=True)
class Report:
    """What a step found for one partition. Without `metadata` it made nothing, and what follows it is skipped.

    `is_repeat` says that the work was done before, so the metadata of that time stands. `fault` fails the step, after
    its checks are shown. `observed` is shown without making the partition count as made.
    """

    metadata: Mapping[str, Any] | None = None
    checks: Sequence[Check] = ()
    is_repeat: bool = False
    fault: Exception | None = None
    observed: Mapping[str, Any] | None = None


def events(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str, report: Report) -> Iterator[Event]:
    """A report's events, outside a run of that partition. Store each before taking the next."""
    if report.metadata is not None:
        shown, version = versioned(report.metadata)
        tags, earlier = {"dagster/data_version": version}, last_made(instance, key, partition)
        if not (earlier and (report.is_repeat or earlier.tags == tags)):
            yield dg.AssetMaterialization(key, metadata=shown, partition=partition or None, tags=tags)
    if report.observed:
        yield dg.AssetObservation(key, metadata=versioned(report.observed)[0], partition=partition)
    target: Any = None
    if report.checks and (last := _latest(instance, key, partition)):
        # The UI hides a check that does not name the partition's latest materialisation. Dagster exports no class
        # for that, so it is read from its stored form, which Dagster keeps readable in every release.
        stored = {"storage_id": last.storage_id, "run_id": last.run_id, "timestamp": last.timestamp}
        target = dg.deserialize_value(
            json.dumps({"__class__": "AssetCheckEvaluationTargetMaterializationData"} | stored)
        )
    for check in report.checks:
        yield dg.AssetCheckEvaluation(key, partition=partition, target_materialization_data=target, **result_of(check))


def versioned(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The metadata as Dagster stores it, and a data version that changes only when that does."""
    values = {name: value for name, value in metadata.items() if value is not None}
    shown: dict[str, Any] = dict(dg.AssetMaterialization("any", metadata=values).metadata)
    own = {name: value for name, value in shown.items() if name != TOTAL_ROWS}
    return shown, sha256(dg.serialize_value(own).encode())[:16]


def last_made(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str) -> dg.AssetMaterialization | None:
    return last.asset_materialization if (last := _latest(instance, key, partition)) else None


def _latest(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def result_of(check: Check) -> dict[str, Any]:
    """A check that passed with a warning, or without being tested, is shown as a warning."""
    untested = "It could not be tested." if check.evidence.get("tested") is False else None
    warning = (check.evidence.get("warning") or untested) if check.passed else None
    return {
        "check_name": check.name,
        "passed": check.passed and not warning,
        "severity": dg.AssetCheckSeverity.WARN if warning else dg.AssetCheckSeverity.ERROR,
        "description": str(warning) if warning else check.reason,
        "metadata": check.evidence,
    }


Step = Callable[[Platform, str], Report]
Update = Callable[[Platform], Iterable[tuple[str, Report]]]

# For each asset that `rate` or `publish` keeps up to date, what makes and reports its stale partitions.
UPDATES: dict[dg.AssetKey, Callable[[Context], Iterator[Any]]] = {}


def step(
    key: str,
    partitions: dg.DynamicPartitionsDefinition | None,
    *,
    deps: Iterable[dg.AssetsDefinition | dg.AssetSpec] = (),
    uses: Iterable[str] = STORED,
    checks: Mapping[str, str] | None = None,
    update: Update | None = None,
    pool: str | None = None,
    **spec: Any,
) -> Callable[[Step], dg.AssetsDefinition]:
    """An asset whose checks do not block, so that a rejection is a failed check in a run that succeeds.

    `uses` names its resources, `checks` maps a name to what it promises, and `spec` goes to `AssetSpec`. `update`
    makes all the partitions that lag behind the ledger, and gives each one's key and report.
    """
    asset_key = dg.AssetKey(key.split("/"))
    name = asset_key.to_python_identifier()
    # Only the ledger knows which patches a round holds, or which records a table lacks. Given all partitions of such
    # an input, Dagster would call what is current unsynced, and wait for steps that a rejected patch never reaches.
    unmapped = dg.SpecificPartitionsPartitionMapping([])
    edges = [
        dg.AssetDep(dep.key, partition_mapping=unmapped if update or dep.partitions_def != partitions else None)
        for dep in deps
    ]

    def define(function: Step) -> dg.AssetsDefinition:
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            check_specs = [
                dg.AssetCheckSpec(check, asset=asset_key, description=promise, partitions_def=partitions)
                for check, promise in (checks or {}).items()
            ]
        about = {"description": function.__doc__, "group_name": asset_key.path[0], **spec}

        # Subsetting makes the checks optional too: those after a failed gate are never reached.
        @dg.multi_asset(
            name=name,
            specs=[dg.AssetSpec(asset_key, deps=edges, partitions_def=partitions, skippable=True, **about)],
            check_specs=check_specs,
            can_subset=True,
            required_resource_keys=set(uses),
            pool=pool,
        )
        def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
            if partitions is None or context.has_partition_key:
                yield from _results(context, asset_key, function)
            elif context.selected_asset_keys:
                raise dg.Failure(f"{key} needs a partition of the set {partitions.name}.", allow_retries=False)
            else:
                # "Execute all" in the UI runs the checks with no partition.
                for partition in context.instance.get_dynamic_partitions(str(partitions.name)):
                    found = _call(context, function, partition).checks
                    selected = [
                        c for c in found if dg.AssetCheckKey(asset_key, c.name) in context.selected_asset_check_keys
                    ]
                    yield from events(context.instance, asset_key, partition, Report(checks=selected))

        if update:
            UPDATES[asset_key] = partial(_updates, asset_key, partitions, update)
        return asset

    return define


def platform_of(context: Context) -> Platform:
    """The library, on the stores that this step names. With `platform` among them, its run holds the device."""
    names = context.op_def.required_resource_keys
    return using(getattr(context.resources, "platform" if "platform" in names else "home"), context.resources, names)


def is_planned(run: dg.DagsterRun) -> bool:
    """Whether the plan asked for this run, and not a person. A re-execution inherits its parent's tags."""
    return PLANNED_TAG in run.tags and run.parent_run_id is None


def _results(context: dg.AssetExecutionContext, key: dg.AssetKey, function: Step) -> Iterator[Any]:
    partition = context.partition_key if context.has_partition_key and context.assets_def.partitions_def else ""
    report = _call(context, function, partition)
    if report.metadata is not None and context.selected_asset_keys:
        earlier = last_made(context.instance, key, partition) if report.is_repeat else None
        shown, version = versioned(earlier.metadata if earlier else report.metadata)
        yield dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(version))
    yield from events(context.instance, key, partition, Report(observed=report.observed))
    for check in report.checks:
        if dg.AssetCheckKey(key, check.name) in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(**result_of(check))
    if report.fault:
        raise report.fault


def _call(context: dg.AssetExecutionContext, function: Step, partition: str) -> Report:
    """A step that a person asks for out of turn has nothing to do, which is no fault."""
    try:
        return function(platform_of(context), partition)
    except Refused as refusal:
        if is_planned(context.run):
            raise
        context.log.warning(f"Nothing to do: {refusal}")
        return Report()


def _updates(
    key: dg.AssetKey, partitions: dg.DynamicPartitionsDefinition | None, update: Update, context: Context
) -> Iterator[Any]:
    for partition, report in update(platform_of(context)):
        if partitions is not None:
            context.instance.add_dynamic_partitions(str(partitions.name), [partition])
        yield from events(context.instance, key, partition, report)
