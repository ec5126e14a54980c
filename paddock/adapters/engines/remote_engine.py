"""A server that somebody else runs. It can be asked and timed, and not frozen, measured or ended."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from paddock.adapters.engines.engine import Engine
from paddock.adapters.load import Address


@dataclass(frozen=True, kw_only=True)
class RemoteEngine(Engine):
    at: Address

    def address(self) -> AbstractContextManager[Address]:
        return nullcontext(self.at)

    def ending(self) -> None:
        """Only a failed request shows that."""

    @property
    def is_ready(self) -> bool:
        return True
