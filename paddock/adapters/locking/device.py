"""Who may use a device now."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from paddock.adapters.locking.locks import Locks, Taken
from paddock.domain.errors import Busy

RETRY_SECONDS = 15


class Device:
    def __init__(self, locks: Locks, name: str) -> None:
        self._locks, self._door, self._floor = locks, f"{name}.door", f"{name}.floor"

    @property
    def free_memory_bytes(self) -> int:
        return psutil.virtual_memory().available

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Takes the device alone. New users are turned away, and the current ones are waited for."""
        with self._locks.held(self._door), self._locks.held(self._floor):
            yield

    @contextmanager
    def shared(self, *, wait: bool = False) -> Iterator[None]:
        with ExitStack() as held:
            try:
                with self._locks.held(self._door, shared=True, wait=wait):
                    held.enter_context(self._locks.held(self._floor, shared=True))
            except Taken:
                raise Busy("A measurement has the device to itself. Try again shortly.", RETRY_SECONDS) from None
            yield
