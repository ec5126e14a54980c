"""Paddock's assets, jobs, sensors and resources for one home."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike

import dagster as dg

from dagster_project.assets import sources
from dagster_project.claims import platform_resource, watched
from dagster_project.jobs import ASSETS, notify, planned_jobs, read_chain
from dagster_project.resources.stores import STORES, stores_of, using
from dagster_project.sensors import PlatformOf, sensors
from paddock.adapters.home import Home
from paddock.domain.errors import Refused
from paddock.services.platform import Platform

# Dagster passes this argument to itself, when it gives a sensor's jobs their resources.
warnings.filterwarnings("ignore", "Parameter `owners`", dg.BetaWarning)


def paddock_definitions(
    home: str | PathLike[str] | None = None, resources: Mapping[str, object] | None = None
) -> dg.Definitions:
    """Definitions to merge with your own. `home` replaces PADDOCK_HOME, and `resources` the stores of those names."""
    if unknown := (resources or {}).keys() - set(STORES):
        raise Refused(f"Paddock has no store named {min(unknown)}. Its stores are {', '.join(STORES)}.")
    find_home = partial(Home.from_environment, home and Home.from_environment(home).root)
    stores = {"home": watched(lambda: Platform(find_home())), **stores_of(find_home()), **(resources or {})}
    every = {**stores, "platform": platform_resource}
    jobs = planned_jobs(every)
    return dg.Definitions(
        assets=[*dg.load_assets_from_modules([sources], include_specs=True), *ASSETS],
        jobs=[*jobs, notify, read_chain],
        sensors=sensors(_kept_open(stores, find_home), find_home(), jobs),
        resources=every,
    )


def _kept_open(stores: Mapping[str, object], find_home: Callable[[], Home]) -> PlatformOf:
    """The sensors' platform. Dagster would set its resources up for each tick, at several times the tick's cost."""
    held, platforms = ExitStack(), dict[Home, Platform]()

    def platform_of(context: dg.SensorEvaluationContext) -> Platform:
        if (home := find_home()) not in platforms:
            built = held.enter_context(dg.build_resources(stores, context.instance))
            platforms[home] = using(built.home, built)
        return platforms[home]

    return platform_of
