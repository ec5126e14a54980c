"""What the steps of a track have in common."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import dagster as dg

from paddock.domain.checks import Check
from paddock.services.platform import Platform

PlatformResource = dg.ResourceParam[Platform]
Results = Iterator[dg.AssetCheckResult | dg.MaterializeResult[None]]


def step(
    key: str,
    partitions: dg.PartitionsDefinition[str],
    *,
    deps: Iterable[dg.AssetsDefinition | dg.AssetDep] = (),
    checks: Mapping[str, str] | None = None,
    kinds: Iterable[str] = (),
    pool: str | None = None,
) -> Callable[[Callable[..., Results]], dg.AssetsDefinition]:
    """An asset that may yield nothing, which skips what follows. `checks` maps a name to what it promises.

    Its checks do not block, so a rejection is a failed check in a run that succeeds.
    """
    asset_key = dg.AssetKey(key.split("/"))

    def define(function: Callable[..., Results]) -> dg.AssetsDefinition:
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            check_specs = [
                dg.AssetCheckSpec(name, asset=asset_key, description=promise, partitions_def=partitions)
                for name, promise in (checks or {}).items()
            ]
        spec = dg.AssetSpec(
            asset_key,
            deps=deps,
            description=function.__doc__,
            group_name=asset_key.path[0],
            kinds=set(kinds),
            partitions_def=partitions,
            skippable=True,
        )
        # Subsetting makes the checks optional too: those after a failed gate are never reached.
        name = asset_key.to_python_identifier()
        return dg.multi_asset(name=name, specs=[spec], check_specs=check_specs, can_subset=True, pool=pool)(function)

    return define


def across(asset: dg.AssetsDefinition) -> dg.AssetDep:
    """A dependency on an asset of another partition set. The data passes through the stores."""
    return dg.AssetDep(asset.key, partition_mapping=dg.AllPartitionMapping())


def report(context: dg.AssetExecutionContext, checks: Iterable[Check], metadata: Mapping[str, Any] | None) -> Results:
    """The checks, and a materialisation unless `metadata` is None, as far as the run selected them."""
    if metadata is not None and context.selected_asset_keys:
        yield dg.MaterializeResult(metadata={name: value for name, value in metadata.items() if value is not None})
    selected = {key.name for key in context.selected_asset_check_keys}
    for check in checks:
        if check.name in selected:
            yield dg.AssetCheckResult(
                check_name=check.name, passed=check.passed, description=check.reason, metadata=check.evidence
            )
