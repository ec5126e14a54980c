import dagster as dg

from assets.contest.deployed_engine import deployed_engine
from assets.partitions import ACCELERATOR, patches
from assets.step import PlatformResource, Results, report, step
from paddock.services.contest.seats import Seating
from paddock.services.warehouse.contest_tables import launch_metrics


@step("contest/stress_metrics", patches, deps=[deployed_engine], kinds=["vllm"], pool=ACCELERATOR)
def stress_metrics(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """Each request's tokens and timings, from the candidate and from the baseline."""
    seating = Seating(platform, context.partition_key)
    if launches := seating.stress():
        metadata = {
            "round": seating.seat.round_id,
            "launches": len(launches),
            **launch_metrics(launches[-1], "candidate"),
            **{f"baseline_{name}": value for name, value in launch_metrics(launches[-1], "baseline").items()},
            "log": dg.MetadataValue.path(platform.objects.locate(launches[-1].log)),
        }
        yield from report(context, [], metadata)
