"""Votes that arrive together are stored together. None is acknowledged before it is on disk."""

import asyncio
from collections.abc import Sequence

from paddock.domain.arena.answers import Revealed
from paddock.services.arena.battles import Ballot, cast
from paddock.services.platform import Platform

MOST_AT_ONCE = 500


class BallotBox:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._waiting: list[tuple[Ballot, asyncio.Future[Revealed | Exception]]] = []
        self._storing: asyncio.Task[None] | None = None

    async def cast(self, ballot: Ballot) -> Revealed:
        self._waiting.append((ballot, answer := asyncio.get_running_loop().create_future()))
        if self._storing is None or self._storing.done():
            self._storing = asyncio.create_task(self._store())
        result: Revealed | Exception = await asyncio.shield(answer)
        if isinstance(result, Exception):
            raise result
        return result

    async def _store(self) -> None:
        while batch := self._waiting[:MOST_AT_ONCE]:
            del self._waiting[:MOST_AT_ONCE]
            results: Sequence[Revealed | Exception]
            try:
                results = await asyncio.to_thread(cast, self._platform, [ballot for ballot, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for (_, answer), result in zip(batch, results, strict=True):
                answer.set_result(result)
