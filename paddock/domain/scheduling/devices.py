"""Which work gets which device.

Each piece of work is claimed on a lane, and a lane has one claim at a time. With one device there is one lane.
With several, a round's lane is its GPU, and other work has a lane for each job or model.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

CPU, EVERY_LANE = "cpu", "*"
# Of a GPU's memory. The rest is for the driver, and for what an engine does not count. One that is alone takes more.
USABLE, USABLE_ALONE = 0.9, 0.92


@dataclass(frozen=True)
class Reservation:
    """A device that is set aside: whole for a round, or `gib` of one that is shared."""

    device: str
    holder: str
    gib: float | None = None


@dataclass(frozen=True)
class Layout:
    """`contest` are the devices for rounds. In a cluster each is a slot, for which the scheduler finds GPUs.

    `arena` has the memory of each GPU for models, in GiB. Unless it is `parallel`, all work takes turns. The `busy`
    devices held some program when this was made, and are taken last.
    """

    contest: tuple[str, ...]
    arena: Mapping[str, float]
    parallel: bool = False
    scheduled: bool = False
    busy: Collection[str] = ()

    @classmethod
    def of_gpus(cls, memory_gib: Mapping[str, float], arena_gpus: int | None, busy: Collection[str] = ()) -> Self:
        """The layout of one machine's GPUs. With no GPU of its own, the arena shares the last one with rounds.

        Unless `arena_gpus` sets some aside, the arena may use half, and rounds get any that hold no model.
        """
        names = tuple(memory_gib)
        rounds = len(names) - (len(names) // 2 if arena_gpus is None else arena_gpus)
        arena = {name: memory_gib[name] for name in names[rounds:] or names[-1:]}
        return cls(names if arena_gpus is None else names[:rounds], arena, parallel=rounds < len(names), busy=busy)

    @classmethod
    def of_cluster(cls, rounds_at_once: int, arena_gpus: int, gpu_memory_gib: float) -> Self:
        slots = tuple(f"slot-{number}" for number in range(1, rounds_at_once + 1))
        return cls(slots, {f"gpu-{n}": gpu_memory_gib for n in range(arena_gpus)}, parallel=True, scheduled=True)

    @property
    def shared_gpu(self) -> str | None:
        """The GPU whose memory both tracks use."""
        return next((device for device in self.arena if device in self.contest and not self.parallel), None)

    def for_round(self, gpus: int, reserved: Collection[Reservation]) -> tuple[str, ...] | None:
        """Free devices for a round, or None while too few are free."""
        wanted = 1 if self.scheduled else gpus
        taken = {each.device for each in reserved} if self.parallel else set()
        free = tuple(device for device in self.contest if device not in taken)
        # Where work takes turns, a round's own engine makes its device busy, and it must get the same one again.
        free = tuple(sorted(free, key=lambda device: self.parallel and device in self.busy))
        return free[:wanted] if len(free) >= wanted else None

    def free_gib(self, reserved: Collection[Reservation]) -> dict[str, float]:
        """What is left of each of the arena's GPUs, the emptiest first."""
        taken = {
            device: sum(whole if e.gib is None else e.gib for e in reserved if e.device == device)
            for device, whole in self.arena.items()
        }
        free = {device: USABLE * total - taken[device] for device, total in self.arena.items()}
        return dict(sorted(free.items(), key=lambda item: -item[1]))

    def for_engine(self, gib: float, reserved: Collection[Reservation], gpus: int = 1) -> tuple[str, ...] | None:
        """The emptiest GPUs for an engine, so that models are spread over all. None while they have too little room."""
        roomy = [device for device, free in self.free_gib(reserved).items() if free + 1e-6 >= gib / gpus]
        roomy.sort(key=lambda device: device in self.busy and all(each.device != device for each in reserved))
        return tuple(roomy[:gpus]) if len(roomy) >= gpus else None


def collides(lane: str, taken: Sequence[str]) -> bool:
    return bool(taken) and (lane == EVERY_LANE or lane in taken or EVERY_LANE in taken)
