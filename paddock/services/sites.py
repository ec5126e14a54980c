"""Where engines run: on this machine's CPU, on its GPUs, or in a cluster. The setting `profile` chooses one."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from paddock.adapters.building.build import Build
from paddock.adapters.gpus import Gpu, find_gpus
from paddock.adapters.images.registry import Registry
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.servers import SERVERS, USUAL
from paddock.adapters.settings import Settings
from paddock.domain.arena.capacity import Limits
from paddock.domain.engine import Engine, EngineProfile
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.memory import GIB, Demand, Devices
from paddock.domain.overrides import Overrides
from paddock.domain.scheduling.devices import CPU, USABLE, USABLE_ALONE, Layout

if TYPE_CHECKING:
    from paddock.adapters.engines.launcher import Launcher

# For a round's two engines, and for a judge and a classifier while they work.
RESERVED_GIB = 10
# For the default classifier.
RESERVED_GPU_GIB = 2
# The whole contexts that an arena's engine can hold, and on a GPU the sequences that it runs at once.
CPU_CONTEXTS, GPU_CONTEXTS, GPU_SEQUENCES = 2, 8, 128
# In a cluster, a run may wait for its image or for a new node.
LAUNCH_TERM, POD_LAUNCH_TERM = timedelta(minutes=3), timedelta(minutes=20)


class Site:
    """This machine's CPU, and what the other sites have in common with it.

    Where engines are `local`, they run on this machine from a build of its own. Elsewhere they run an official image.
    `launch_term` is how long a run may take to start, and `cache_gb` the disk that the cache needs.
    """

    engine_profile: EngineProfile = "cpu"
    local, has_gpus, launch_term, cache_gb = True, False, LAUNCH_TERM, 5

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def gpus(self) -> list[Gpu]:
        """Those of this machine that Paddock may use."""
        return []

    def layout(self) -> Layout:
        return Layout((CPU,), {})

    def launcher(
        self, ledger: Ledger, registry: Registry, folder: Path, home_id: Callable[[], str], guest_on: str | None = None
    ) -> "Launcher":
        """Runs the engines of the home in `folder`. A guest borrows its host's id, and the device `guest_on`."""
        from paddock.adapters.engines.local_launcher import LocalLauncher

        return LocalLauncher(folder / "engines", ledger, SERVERS, registry, self.gpus)

    def sandbox_problem(self) -> str | None:
        from paddock.adapters.engines.sandbox import sandbox_problem

        return sandbox_problem()

    def starts_at_once(self, wanted: int) -> int:
        return min(wanted, len(os.sched_getaffinity(0)))

    def arena_image(self, registry: Registry, build: Build) -> str:
        return registry.push_base(build.layer(), {}, "arena")

    def round_devices(self, layout: Layout, engine: Engine, share: float | None) -> Devices:
        return Devices(min(engine.memory_gib, psutil.virtual_memory().total / GIB))

    def arena_engine(self, settings: Settings) -> Engine:
        """The settings that all of the arena's engines share."""
        usual, own = USUAL.usual(self.engine_profile), settings.arena_engine
        USUAL.require_settable(Overrides(flags=own.flags, environment=own.environment).names, "arena_engine")
        return usual.but(flags=(*usual.flags, *own.flags), environment=own.environment)

    def arena_limits(self, layout: Layout, settings: Settings) -> Limits:
        if layout.arena:
            size, count = min(layout.arena.values()), len(layout.arena)
            gpus = Devices(USABLE * size - RESERVED_GPU_GIB / count, size, count)
            room = USABLE * sum(layout.arena.values()) - RESERVED_GPU_GIB
        else:
            total = psutil.virtual_memory().total / GIB
            gpus, room = None, max(total - RESERVED_GIB, total / 2)
        return Limits(settings.arena_memory_gib or room, settings.max_context_tokens, self._demand(settings), gpus)

    def _demand(self, settings: Settings) -> Demand:
        demand = replace(USUAL.demand_of(self.arena_engine(settings), CPU_CONTEXTS), cache_gib=None)
        if not self.has_gpus:
            return demand
        return replace(demand, concurrency=GPU_CONTEXTS, max_sequences=demand.max_sequences or GPU_SEQUENCES)


class GpuSite(Site):
    engine_profile = "cuda"
    has_gpus, cache_gb = True, 25

    @cached_property
    def gpus(self) -> list[Gpu]:
        return find_gpus(self.settings.cuda.gpus)

    def layout(self) -> Layout:
        if ((for_arena := self.settings.cuda.arena_gpus) or 0) > len(self.gpus):
            raise PlatformFault(f"cuda.arena_gpus is {for_arena}, and there are {len(self.gpus)} GPUs.")
        return Layout.of_gpus(
            {gpu.uuid: gpu.memory_gib for gpu in self.gpus}, for_arena, [gpu.uuid for gpu in self.gpus if gpu.is_in_use]
        )

    def round_devices(self, layout: Layout, engine: Engine, share: float | None) -> Devices:
        size = min(gpu.memory_gib for gpu in self.gpus if gpu.uuid in layout.contest or not layout.contest)
        return Devices((share or USABLE_ALONE) * size, size, engine.gpus, self.gpus[0].model)


class ClusterSite(Site):
    engine_profile = "cuda"
    local, has_gpus, launch_term = False, True, POD_LAUNCH_TERM

    def layout(self) -> Layout:
        cluster = self.settings.kubernetes
        return Layout.of_cluster(cluster.rounds_at_once, cluster.arena_gpus, cluster.gpu_memory_gib)

    def launcher(
        self, ledger: Ledger, registry: Registry, folder: Path, home_id: Callable[[], str], guest_on: str | None = None
    ) -> "Launcher":
        from paddock.adapters.engines.cluster.launcher import ClusterLauncher

        return ClusterLauncher(ledger, SERVERS, registry, self.settings.kubernetes, home_id(), guest_on)

    def sandbox_problem(self) -> None:
        """The pod is the sandbox."""

    def starts_at_once(self, wanted: int) -> int:
        return wanted

    def arena_image(self, registry: Registry, build: Build) -> str:
        if (official := self.settings.kubernetes.arena_image) is None:
            raise PlatformFault("Set kubernetes.arena_image in paddock.toml to vLLM's official image, with its digest.")
        try:
            return registry.adopt_base(official, "arena")
        except Refused as refusal:
            raise PlatformFault(f"kubernetes.arena_image: {refusal}") from None

    def round_devices(self, layout: Layout, engine: Engine, share: float | None) -> Devices:
        size = self.settings.kubernetes.gpu_memory_gib
        return Devices((share or USABLE_ALONE) * size, size, engine.gpus)

    def arena_limits(self, layout: Layout, settings: Settings) -> Limits:
        if not layout.arena:
            return super().arena_limits(layout, settings)
        gpus = Devices(USABLE * (size := settings.kubernetes.gpu_memory_gib), size, len(layout.arena))
        return Limits(gpus.count * gpus.room_gib, settings.max_context_tokens, self._demand(settings), gpus, True)


def site_of(settings: Settings) -> Site:
    return {"cpu": Site, "cuda": GpuSite, "cluster": ClusterSite}[settings.profile](settings)
