"""The code location."""

import dagster as dg

from dagster_project.claims import platform_resource
from dagster_project.instance import step_outputs
from dagster_project.jobs import ASSETS, JOBS
from dagster_project.sensors import inbox_files, planned_work, webhook
from paddock.adapters.home import Home

defs = dg.Definitions(
    assets=ASSETS,
    jobs=JOBS,
    sensors=[inbox_files, planned_work, webhook],
    resources={"platform": platform_resource, **step_outputs(Home.from_environment())},
    # A process for each step would cost more than most steps take, and a run holds one claim throughout.
    executor=dg.in_process_executor,
)
