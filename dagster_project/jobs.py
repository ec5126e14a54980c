"""One job for each kind of planned work, and those that take the inbox, read a chain and send notices."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from dagster_project.assets.arena import serving
from dagster_project.assets.arena.ratings import battles, imports, life_cycle, ratings, voids
from dagster_project.assets.arena.serving import family_friendly_score, judged_battles, latency_profile, model_weights
from dagster_project.assets.arena.standing import imported_standing, standing
from dagster_project.assets.contest.admission import engine_image, inbox, patch_artifact, patched_source
from dagster_project.assets.contest.judging import (
    baseline_engine,
    deployed_engine,
    round_draw,
    round_result,
    stress_metrics,
    verdict,
)
from dagster_project.assets.contest.standing import standing as patch_standing
from dagster_project.assets.step import platform_of
from dagster_project.assets.warehouse.tables import (
    arena_leaderboard,
    category_leaderboard,
    contest_leaderboard,
    published,
    rating_history,
    voters,
)
from dagster_project.retention import OWN_TAGS, prune_history
from dagster_project.updating import updating_job
from paddock.services import notices
from paddock.services.contest import chain

STEPS = {
    "intake": [patch_artifact, patched_source, engine_image],
    "open_round": [round_draw, baseline_engine],
    "seat": [deployed_engine, stress_metrics, verdict],
    "close_round": [round_result],
    # A job of its own, so that a cluster gives a GPU to this step and to no other.
    "quantize": [model_weights],
    "deploy": [model_weights, serving.deployed_engine, serving.stress_metrics],
    "assess": [latency_profile, family_friendly_score],
    "judge": [judged_battles],
    "rate": [
        imports,
        voids,
        battles,
        ratings,
        life_cycle,
        standing,
        imported_standing,
        arena_leaderboard,
        rating_history,
        category_leaderboard,
        voters,
    ],
    "standing": [standing],
    "publish": [*published, contest_leaderboard, patch_standing],
    "inbox": [inbox],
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
        updating_job(name, steps, resources, **_OPTIONS)
        if name in _UPDATING
        else dg.define_asset_job(name, steps, **_OPTIONS)
        for name, steps in STEPS.items()
    ]
