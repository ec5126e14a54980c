"""One job for each kind of planned work, and those that take the inbox, read a chain and send notices."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from dagster_project.assets.arena import ratings, serving
from dagster_project.assets.arena.standing import imported_standing, standing
from dagster_project.assets.contest import admission, judging
from dagster_project.assets.contest.standing import standing as patch_standing
from dagster_project.assets.step import UPDATES, platform_of
from dagster_project.assets.warehouse import tables
from dagster_project.retention import OWN_TAGS, prune_history
from paddock.services import notices
from paddock.services.contest import chain

STEPS = {
    "intake": [admission.patch_artifact, admission.patched_source, admission.engine_image],
    "open_round": [judging.round_draw, judging.baseline_engine],
    "seat": [judging.deployed_engine, judging.stress_metrics, judging.verdict],
    "close_round": [judging.round_result],
    # A job of its own, so that a cluster gives a GPU to this step and to no other.
    "quantize": [serving.model_weights],
    "deploy": [serving.model_weights, serving.deployed_engine, serving.stress_metrics],
    "assess": [serving.latency_profile, serving.family_friendly_score],
    "judge": [serving.judged_battles],
    "rate": [
        ratings.imports,
        ratings.voids,
        ratings.battles,
        ratings.ratings,
        ratings.life_cycle,
        standing,
        imported_standing,
        tables.arena_leaderboard,
        tables.rating_history,
        tables.category_leaderboard,
        tables.voters,
    ],
    "standing": [standing],
    "publish": [*tables.published, tables.contest_leaderboard, patch_standing],
    "inbox": [admission.inbox],
}

ASSETS = list({asset.key: asset for steps in STEPS.values() for asset in steps}.values())
_UPDATING = ("rate", "publish")
# A process for each step would cost more than most steps take, and a run holds one claim throughout.
_OPTIONS: dict[str, Any] = {"executor_def": dg.in_process_executor, "run_tags": OWN_TAGS}


def partition_set(job: str) -> dg.DynamicPartitionsDefinition | None:
    partitions = None if job in _UPDATING else STEPS[job][0].partitions_def
    return partitions if isinstance(partitions, dg.DynamicPartitionsDefinition) else None


@dg.op(required_resource_keys={"home", "ledger", "objects"})
def send_notices(context: dg.OpExecutionContext) -> None:
    prune_history(context.instance, context.job_name)
    context.log.info(f"Sent {notices.deliver(platform_of(context))} notices.")


@dg.job(executor_def=dg.in_process_executor, run_tags=OWN_TAGS)
def notify() -> None:
    """Reports verdicts, changes of the lead and failures to PADDOCK_WEBHOOK_URL."""
    send_notices()


class Skipped(dg.Config):
    """The sensor's cursor: blocks that it saw to hold nothing. Left as it is, no block is skipped."""

    netuid: int = 0
    recorded: int = 0
    through: int = 0


@dg.op(required_resource_keys={"home", "ledger", "objects"})
def record_blocks(context: dg.OpExecutionContext, config: Skipped) -> None:
    prune_history(context.instance, context.job_name)
    known = chain.Gap(config.netuid, config.recorded, config.through)
    context.log.info(f"Read {chain.read_chain(platform_of(context), known, chain.BLOCKS_A_RUN)} blocks.")


@dg.job(executor_def=dg.in_process_executor, run_tags=OWN_TAGS)
def read_chain() -> None:
    """Records the commitments and fees in the next finalised blocks of the chain that [chain] names."""
    record_blocks()


def planned_jobs(resources: Mapping[str, object]) -> list[Any]:
    return [
        _updating_job(name, resources) if name in _UPDATING else dg.define_asset_job(name, steps, **_OPTIONS)
        for name, steps in STEPS.items()
    ]


def _updating_job(name: str, resources: Mapping[str, object]) -> dg.JobDefinition:
    """A job that takes no key. One run updates every partition that lags, of several sets, as no job of assets can.

    It has an op for each of its steps, which are listed in the order of their dependencies.
    """

    @dg.graph(name=name, description="Updates each partition that lags behind the ledger.")
    def graph() -> None:
        done: dict[dg.AssetKey, object] = {}
        for asset in STEPS[name]:
            done[asset.key] = _op(asset)(after=[done[key] for key in done if key in asset.dependency_keys])

    # Dagster takes a launch's `asset_selection` from the graph behind a job's layer, even if that selects nothing.
    selectable = [_unpartitioned(asset) for asset in STEPS[name]]
    nothing = dg.define_asset_job(name, dg.AssetSelection.assets())
    behind = dg.Definitions(selectable, jobs=[nothing], resources=resources).resolve_job_def(name)
    return graph.to_job(asset_layer=behind.asset_layer, **_OPTIONS)


def _op(asset: dg.AssetsDefinition) -> Any:
    name, uses = asset.op.name, asset.op.required_resource_keys

    @dg.op(name=f"update_{name}", ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing), required_resource_keys=uses)
    def update(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from UPDATES[asset.key](context)

    return update.alias(name)


def _unpartitioned(asset: dg.AssetsDefinition) -> dg.AssetsDefinition:
    """What runs when a launch selects the asset. Dagster cannot run a partitioned one without a key."""

    @dg.asset(key=asset.key, deps=asset.dependency_keys, required_resource_keys=asset.op.required_resource_keys)
    def update(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from UPDATES[asset.key](context)
        yield dg.MaterializeResult()

    return update
