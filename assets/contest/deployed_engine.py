from dagster_project.assets.contest.baseline_engine import baseline_engine
from dagster_project.assets.contest.engine_image import engine_image
from dagster_project.assets.events import Report
from dagster_project.assets.partitions import ACCELERATOR, patches
from dagster_project.assets.step import ON_ENGINES, step
from paddock.domain.engine import SERVER_NAMES
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform


@step(
    "contest/deployed_engine",
    patches,
    deps=[engine_image, baseline_engine],
    uses=ON_ENGINES,
    kinds=set(SERVER_NAMES),
    pool=ACCELERATOR,
)
def deployed_engine(platform: Platform, patch_id: str) -> Report:
    """The candidate, started from its image in the sandbox. If it will not start, the verdict says so."""
    seating = Seating(platform, patch_id)
    engine = seating.deploy()
    if engine is None and seating.seat.status != "pending" and not seating.launches():
        return Report()
    metadata = {
        "round": seating.seat.round_id,
        "digest": seating.patch.image_digest,
        "running": engine is not None,
        "start_seconds": engine and engine.lease.start_seconds,
        "failures": [launch.failure for launch in seating.launches() if launch.failure] or None,
    }
    return Report(metadata, is_repeat=seating.seat.status != "pending")
