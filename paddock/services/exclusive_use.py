"""Gives a measurement its device to itself."""

import logging
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from paddock.adapters.ledger import leases
from paddock.adapters.locks import Device
from paddock.domain.arena.capacity import SERVING, owner_of
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.errors import Busy
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

_TURNS = "turns"


@contextmanager
def alone(platform: Platform, but: Collection[Checkpoint] = (), *, in_turns: bool = False) -> Iterator[None]:
    """Takes the device for a measurement, and refuses chat. `but` are the arena's weights that are measured.

    A measurement `in_turns` lets gates run, except where it is `uninterrupted`.
    """
    with ExitStack() as held:
        for device in _devices(platform, but):
            held.enter_context(device.exclusive())
        if not in_turns:
            held.enter_context(uninterrupted(platform))
        # A patch that was started ahead of its seat could wake itself, and spoil another's timing.
        platform.engines.stop_those_ahead()
        # An idle engine spins on a CPU, and leaves a GPU alone.
        every = [] if platform.layout.parallel else platform.engines.every()
        for engine in (engine for engine in every if engine.lease.owner.startswith(SERVING)):
            held.callback(engine.thaw)
            (engine.thaw if engine.lease.owner in map(owner_of, but) else engine.freeze)()
        yield


@contextmanager
def uninterrupted(platform: Platform) -> Iterator[None]:
    """A stretch of a measurement in which no gate runs."""
    with nullcontext() if platform.layout.parallel else Device(platform.locks, _TURNS).shared(wait=True):
        yield


def between_turns(platform: Platform) -> AbstractContextManager[None]:
    """For work of a few seconds. It waits for the turn under way, and the next turn waits for it."""
    return Device(platform.locks, _TURNS).exclusive()


@contextmanager
def sharing(platform: Platform, served: Collection[Checkpoint], *, wait: bool = False) -> Iterator[None]:
    """Shares the device of these weights' engines. Raises `Busy` during a measurement, unless it may `wait`."""
    with ExitStack() as held:
        for device in _devices(platform, served):
            held.enter_context(device.shared(wait=wait))
        yield


@contextmanager
def between_measurements(platform: Platform) -> Iterator[None]:
    """Keeps heavy work that holds no claim from running during a measurement."""
    with ExitStack() as held:
        try:
            held.enter_context(platform.device.shared())
        except Busy:
            log.info("Waiting for a measurement to end")
            held.enter_context(platform.device.shared(wait=True))
        yield


def _devices(platform: Platform, served: Collection[Checkpoint]) -> list[Device]:
    """The devices that serve these weights, always in one order, so that no two callers wait for each other."""
    if not platform.layout.parallel:
        return [platform.device]
    with platform.ledger.glance() as db:
        own = [lease for lease in leases.every(db) if lease.owner in map(owner_of, served)]
    return [Device(platform.locks, name) for name in sorted({n for lease in own for n in lease.device.split(",")})]
