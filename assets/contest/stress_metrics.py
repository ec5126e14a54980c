import dagster as dg

from dagster_project.assets.contest.deployed_engine import deployed_engine
from dagster_project.assets.events import Report
from dagster_project.assets.partitions import ACCELERATOR, patches
from dagster_project.assets.step import ON_ENGINES, step
from paddock.domain.engine import SERVER_NAMES
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform
from paddock.services.warehouse.contest_tables import launch_metrics


@step(
    "contest/stress_metrics",
    patches,
    deps=[deployed_engine],
    uses=ON_ENGINES,
    kinds=set(SERVER_NAMES),
    pool=ACCELERATOR,
)
def stress_metrics(platform: Platform, patch_id: str) -> Report:
    """Each request's tokens and timings on both sides, launch after launch, until the answer is clear."""
    seating = Seating(platform, patch_id)
    if launches := seating.stress():
        metadata = {
            "round": seating.seat.round_id,
            "launches": len(launches),
            **launch_metrics(launches[-1], "candidate"),
            **{f"baseline_{name}": value for name, value in launch_metrics(launches[-1], "baseline").items()},
            "log": dg.MetadataValue.path(platform.objects.locate(launches[-1].log)),
        }
        return Report(metadata)
    return Report()
