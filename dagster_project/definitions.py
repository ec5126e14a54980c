"""The code location."""

import warnings

import dagster as dg

from assets.sources import SOURCES
from dagster_project.claims import platform_resource
from dagster_project.instance import step_outputs
from dagster_project.jobs import ASSETS, JOBS, notify, read_chain
from dagster_project.sensors import chain_blocks, daemon_heartbeat, inbox_files, planned_work, webhook
from paddock.adapters.home import Home
from resources.stores import STORES

# Dagster passes this argument to itself, when it gives a sensor's jobs their resources.
warnings.filterwarnings("ignore", "Parameter `owners`", dg.BetaWarning)

_home = Home.from_environment()

defs = dg.Definitions(
    assets=[*SOURCES, *ASSETS],
    jobs=[*JOBS, notify, read_chain],
    sensors=[inbox_files, chain_blocks, planned_work, webhook, daemon_heartbeat],
    resources={
        "platform": platform_resource,
        **{name: store.of(_home) for name, store in STORES.items()},
        **step_outputs(_home),
    },
    # A process for each step would cost more than most steps take, and a run holds one claim throughout.
    executor=dg.in_process_executor,
)
