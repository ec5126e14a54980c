"""Gives a measurement the device to itself."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from domain.arena.capacity import SERVING, owner_of
from domain.arena.checkpoint import Checkpoint
from domain.errors import Busy
from services.platform import Platform

log = logging.getLogger("paddock")


@contextmanager
def alone(platform: Platform, but: Collection[Checkpoint] = ()) -> Iterator[None]:
    """Chat is refused meanwhile, and the arena's engines are frozen, `but` those that serve these weights."""
    with platform.device.exclusive():
        serving = [engine for engine in platform.engines.every() if engine.lease.owner.startswith(SERVING)]
        try:
            for engine in serving:
                (engine.thaw if engine.lease.owner in map(owner_of, but) else engine.freeze)()
            yield
        finally:
            for engine in serving:
                engine.thaw()


@contextmanager
def between_measurements(platform: Platform) -> Iterator[None]:
    """For heavy work that holds no claim."""
    with ExitStack() as held:
        try:
            held.enter_context(platform.device.shared())
        except Busy:
            log.info("Waiting for a measurement to end")
            held.enter_context(platform.device.shared(wait=True))
        yield
