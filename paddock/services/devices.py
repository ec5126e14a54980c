"""Gives work its lane, and rounds and models their GPUs."""

import math
from collections.abc import Callable

import sqlalchemy as sa

from paddock.adapters.engines.launcher import NoPlace
from paddock.adapters.ledger import campaigns, claims, reservations, rounds
from paddock.domain.arena.capacity import SERVING
from paddock.domain.scheduling.devices import CPU, EVERY_LANE, USABLE, Layout, Reservation
from paddock.domain.scheduling.plan import Work
from paddock.services.platform import Platform
from paddock.services.sites import RESERVED_GPU_GIB

BY_HAND = Work("by_hand")
_OF_A_MODEL = ("deploy", "assess", "quantize")


def lane_for(layout: Layout, db: sa.Connection, work: Work, gpus: int = 0) -> tuple[str, list[Reservation]] | None:
    """The lane, and the reservations to add with the claim. None while no device is free for it.

    `gpus` is for work outside the plan that runs engines of its own.
    """
    if not layout.parallel:
        return CPU, []
    if work == BY_HAND:
        # Nobody knows which steps it will run.
        return EVERY_LANE, []
    holder = str(work)
    if work.job in ("open_round", "seat"):
        holder = work.partition if work.job == "open_round" else rounds.seats_of_patch(db, work.partition)[-1].round_id
        gpus = campaigns.get(db, holder.rpartition("-r")[0]).manifest.engine.gpus
    if gpus:
        devices, added = _for_round(layout, db, holder, gpus)
        if devices:
            return devices[0], added
        # Models keep their GPUs, so that wait would never end. The work runs, and says what it lacks.
        of_models = [hold for hold in reservations.every(db) if hold.holder.startswith(SERVING)]
        return None if layout.for_round(gpus, of_models) else (holder, [])
    if work.job not in _OF_A_MODEL:
        return work.job, []
    lanes = [claim.device for claim in claims.live(db) if claim.work.job in _OF_A_MODEL and claim.work != work]
    return (f"model/{work.partition}", []) if len(lanes) < len(layout.arena) else None


def devices_of_round(platform: Platform, holder: str, gpus: int) -> tuple[str, ...]:
    """Those that it holds, or else free ones, which it then holds."""
    if not platform.layout.parallel:
        devices = platform.layout.for_round(gpus, ())
    else:
        with platform.ledger.write() as db:
            devices, added = _for_round(platform.layout, db, holder, gpus)
            reservations.add(db, added)
    if not devices:
        raise NoPlace(
            f"{holder} needs {gpus} GPU{'s' * (gpus > 1)}, and too few are free. Tear a model down, or use fewer."
        )
    return devices


def has_spare_cards(platform: Platform, count: int) -> bool:
    """Whether this many GPUs are idle now, and all of this machine's are of one model."""
    layout = platform.layout
    with platform.ledger.read() as db:
        free = layout.for_round(count, reservations.every(db)) if layout.parallel else None
    return bool(free) and not set(free or ()) & set(layout.busy) and len({gpu.model for gpu in platform.gpus}) == 1


def share_of_round(platform: Platform, holder: str, fits: Callable[[float], bool]) -> float | None:
    """A round's share of a GPU that the arena may use too: all that was free at first, so its engines get the same.

    None where it has the GPU to itself, and its engines take what they would in production.
    """
    layout = platform.layout
    if (device := layout.shared_gpu) is None:
        return None
    with platform.ledger.read() as db:
        held = [hold for hold in reservations.every(db) if hold.device == device]
    if not (gib := next((hold.gib for hold in held if hold.holder == holder), None)):
        gib = layout.free_gib(held)[device] - RESERVED_GPU_GIB * bool(held)
        if held and (gib <= 0 or not fits(gib / layout.arena[device])):
            left, holders = max(gib, 0), ", ".join(hold.holder for hold in held)
            raise NoPlace(f"{holder} needs more than the {left:.1f} GiB of its GPU that is left beside {holders}.")
        with platform.ledger.write() as db:
            reservations.add(db, [Reservation(device, holder, gib)])
    share = gib / layout.arena[device]
    return None if math.isclose(share, USABLE) else share


def devices_of_model(platform: Platform, owner: str, gib: float, gpus: int = 1) -> tuple[str, ...]:
    """In a cluster the scheduler gives each engine GPUs of its own, so its own name stands for them."""
    if (layout := platform.layout).scheduled or not layout.arena:
        return (owner,) if layout.scheduled else (CPU,)
    with platform.ledger.write() as db:
        held = reservations.every(db)
        if own := tuple(hold.device for hold in held if hold.holder == owner):
            return own
        if (devices := layout.for_engine(gib, held, gpus)) is None:
            raise NoPlace(f"No GPU of the arena has the {gib:.1f} GiB free that the engine {owner} needs.")
        reservations.add(db, [Reservation(device, owner, gib / len(devices)) for device in devices])
    return devices


def _for_round(layout: Layout, db: sa.Connection, holder: str, gpus: int) -> tuple[tuple[str, ...], list[Reservation]]:
    held = reservations.every(db)
    if own := tuple(hold.device for hold in held if hold.holder == holder):
        return own, []
    devices = tuple(sorted(layout.for_round(gpus, held) or ()))
    return devices, [Reservation(device, holder) for device in devices]
