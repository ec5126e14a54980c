import dagster as dg

from assets.contest.baseline_engine import baseline_engine
from assets.contest.engine_image import engine_image
from assets.partitions import ACCELERATOR, patches
from assets.step import PlatformResource, Results, across, report, step
from paddock.services.contest.seats import Seating


@step(
    "contest/deployed_engine", patches, deps=[engine_image, across(baseline_engine)], kinds=["vllm"], pool=ACCELERATOR
)
def deployed_engine(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The candidate, started from its image in the sandbox. If it will not start, the verdict says so."""
    seating = Seating(platform, context.partition_key)
    engine = seating.deploy()
    metadata = {
        "round": seating.seat.round_id,
        "digest": seating.patch.image_digest,
        "running": engine is not None,
        "start_seconds": engine and engine.lease.start_seconds,
        "failures": [launch.failure for launch in seating.launches() if launch.failure] or None,
    }
    yield from report(context, [], metadata)
