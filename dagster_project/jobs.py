"""One job for each kind of planned work."""

import dagster as dg

from assets.contest.baseline_engine import baseline_engine
from assets.contest.deployed_engine import deployed_engine
from assets.contest.engine_image import engine_image
from assets.contest.patch_artifact import patch_artifact
from assets.contest.patched_source import patched_source
from assets.contest.round_draw import round_draw
from assets.contest.round_result import round_result
from assets.contest.stress_metrics import stress_metrics
from assets.contest.verdict import verdict
from assets.warehouse.tables import contest_leaderboard, published

STEPS = {
    "intake": [patch_artifact, patched_source, engine_image],
    "open_round": [round_draw, baseline_engine],
    "seat": [deployed_engine, stress_metrics, verdict],
    "close_round": [round_result, contest_leaderboard],
    # A rejection or a withdrawal changes the leaderboard outside any round.
    "publish": [*published, contest_leaderboard],
}

ASSETS = list({asset.key: asset for steps in STEPS.values() for asset in steps}.values())
JOBS = [dg.define_asset_job(name, selection=steps) for name, steps in STEPS.items()]


def partition_set(job: str) -> dg.DynamicPartitionsDefinition | None:
    partitions = STEPS[job][0].partitions_def
    return partitions if isinstance(partitions, dg.DynamicPartitionsDefinition) else None
