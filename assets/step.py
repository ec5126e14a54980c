"""Makes an asset from a function that calls a service and returns a `Report`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData

from paddock.domain.checks import Check
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.services.platform import Platform
from paddock.services.submissions.tracks import why_ended
from resources.stores import platform_of

PlatformResource = dg.ResourceParam[Platform]

PLANNED_TAG = "paddock/planned"
STORED = ("platform", "ledger", "objects")
ON_ENGINES = (*STORED, "registry", "engines", "hub")


@dataclass(frozen=True)
class Report:
    """What a step found for one partition. Without `metadata` it made nothing, and what follows it is skipped.

    `is_repeat` says that the work was done before, so the metadata of that time stands. `fault` fails the step, after
    its checks are shown.
    """

    metadata: Mapping[str, Any] | None = None
    checks: Sequence[Check] = ()
    is_repeat: bool = False
    fault: Exception | None = None


Context = dg.OpExecutionContext | dg.AssetExecutionContext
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
    # Dagster would match the keys of two different sets by name, and find no upstream partition.
    every = dg.AllPartitionMapping()
    edges = [dg.AssetDep(d.key, partition_mapping=None if d.partitions_def == partitions else every) for d in deps]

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
                    yield from _evaluations(context.instance, asset_key, partition, selected)

        if update:
            UPDATES[asset_key] = partial(_updates, asset.get_asset_spec(), update)
        return asset

    return define


def is_planned(run: dg.DagsterRun) -> bool:
    """Whether the plan asked for this run, and not a person. A re-execution inherits its parent's tags."""
    return PLANNED_TAG in run.tags and run.parent_run_id is None


def _results(context: dg.AssetExecutionContext, key: dg.AssetKey, function: Step) -> Iterator[Any]:
    partition = context.partition_key if context.has_partition_key and context.assets_def.partitions_def else ""
    report = _call(context, function, partition)
    metadata = report.metadata
    if metadata is None and not report.fault and "dagster/backfill" in context.run.tags:
        # Dagster fails a backfill unless it gets each partition, and starts nothing that depends on a missing one.
        metadata = {"not_made": why} if (why := why_ended(platform_of(context.run.run_id), partition)) else None
    if metadata is not None and context.selected_asset_keys:
        earlier = _earlier(context.instance, key, partition) if report.is_repeat or not report.metadata else None
        shown, version = _versioned(earlier or metadata)
        yield dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(version))
    for check in report.checks:
        if dg.AssetCheckKey(key, check.name) in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(**_shown(check))
    if report.fault:
        raise report.fault


def _call(context: dg.AssetExecutionContext, function: Step, partition: str) -> Report:
    """A step that a person asks for out of turn has nothing to do, which is no fault."""
    try:
        return function(platform_of(context.run.run_id), partition)
    except Refused as refusal:
        if is_planned(context.run):
            raise
        context.log.warning(f"Nothing to do: {refusal}")
        return Report()


def _updates(spec: dg.AssetSpec, update: Update, context: Context) -> Iterator[Any]:
    key, reports = spec.key, dict(update(platform_of(context.run.run_id)))
    if isinstance(spec.partitions_def, dg.DynamicPartitionsDefinition) and reports:
        context.instance.add_dynamic_partitions(str(spec.partitions_def.name), list(reports))
    made_from = _provenance(context, spec) if reports else {}
    for partition, report in reports.items():
        if report.metadata is not None and not (report.is_repeat and _earlier(context.instance, key, partition)):
            shown, version = _versioned(report.metadata)
            tags = {"dagster/data_version": version, "dagster/data_version_is_user_provided": "true", **made_from}
            yield dg.AssetMaterialization(key, metadata=shown, partition=partition or None, tags=tags)
        yield from _evaluations(context.instance, key, partition, report.checks)


def _provenance(context: Context, spec: dg.AssetSpec) -> dict[str, str]:
    """The tags by which Dagster sees whether an input has changed. It adds them only to an asset's own result."""
    tags = {"dagster/code_version": context.run.run_id}
    for dep in spec.deps:
        name, record = dep.asset_key.to_user_string(), context.instance.get_latest_data_version_record(dep.asset_key)
        found = record and record.asset_materialization and record.asset_materialization.tags
        tags[f"dagster/input_data_version/{name}"] = (found or {}).get("dagster/data_version", "INITIAL")
        tags[f"dagster/input_event_pointer/{name}"] = str(record.storage_id) if record else "NULL"
    return tags


def _versioned(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The metadata as Dagster stores it, and a data version that changes only when that does."""
    values = {name: value for name, value in metadata.items() if value is not None}
    shown: dict[str, Any] = dict(dg.AssetMaterialization("any", metadata=values).metadata)
    return shown, sha256(dg.serialize_value(shown).encode())[:16]


def _latest(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def _earlier(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str) -> Mapping[str, Any] | None:
    last = _latest(instance, key, partition)
    return last.asset_materialization.metadata if last and last.asset_materialization else None


def _evaluations(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str, checks: Sequence[Check]
) -> list[dg.AssetCheckEvaluation]:
    """Each names the partition's latest materialisation. Without that, the UI shows it as missing."""
    target = None
    if checks and (last := _latest(instance, key, partition)):
        target = AssetCheckEvaluationTargetMaterializationData(
            storage_id=last.storage_id, run_id=last.run_id, timestamp=last.timestamp
        )
    return [
        dg.AssetCheckEvaluation(asset_key=key, partition=partition, target_materialization_data=target, **_shown(check))
        for check in checks
    ]


def _shown(check: Check) -> dict[str, Any]:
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
