"""Reads finalised blocks of a Bittensor chain through its official client, which is an optional extra."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, TypeVar

from paddock.adapters.settings import ChainSettings
from paddock.domain.contest.chain import ChainBlock, Published, Transfer
from paddock.domain.errors import PlatformFault

Answer = TypeVar("Answer")
ANSWER_SECONDS = 20
RAO_A_TAO = 10**9
_COMMITTING = (("Commitments", "Commitment"), ("Commitments", "CommitmentRevealed"))


class Chain:
    def __init__(self, settings: ChainSettings, runner: asyncio.Runner) -> None:
        try:
            import bittensor
        except ModuleNotFoundError:
            raise PlatformFault(
                "Reading a chain needs Bittensor's client. Install Paddock with its extra `chain`."
            ) from None
        self._settings, self._runner, self._client = settings, runner, bittensor.Client(settings.network)

    def finalised(self) -> int:
        """The number of the last block that can no longer change."""
        return self._wait(self._client.finalized_block())

    def block(self, number: int) -> ChainBlock | None:
        """None for a block with no fee, and no commitment on this subnet."""
        return self._wait(self._read(number))

    def _wait(self, answer: Awaitable[Answer]) -> Answer:
        from bittensor import BittensorError

        try:
            return self._runner.run(asyncio.wait_for(answer, ANSWER_SECONDS))
        except (BittensorError, OSError) as error:
            raise PlatformFault(f"The chain cannot be read: {str(error) or 'it did not answer in time'}.") from None

    async def _read(self, number: int) -> ChainBlock | None:
        # Events tell what took effect. A call that failed stays in the block, and one may be wrapped in another.
        view = await self._client.at(number)
        if not (records := await view.query(("System", "Events"))):
            raise PlatformFault(f"The node gave no events for block {number}. Every block has some.")
        paid: Counter[tuple[int, str]] = Counter()
        committed: dict[tuple[str, str], None] = {}
        for record in records:
            kind, found = (record["event"]["module_id"], record["event"]["event_id"]), record["event"]["attributes"]
            if kind == ("Balances", "Transfer"):
                if found["to"] == self._settings.fee_address and record.get("extrinsic_idx") is not None:
                    paid[record["extrinsic_idx"], found["from"]] += found["amount"]
            elif kind in _COMMITTING and found["netuid"] == self._settings.netuid:
                committed[kind[1], found["who"]] = None
        transfers = [
            Transfer(index=index, payer=payer, amount=Decimal(rao) / RAO_A_TAO)
            for (index, payer), rao in paid.items()
            if rao
        ]
        if not (transfers or committed):
            return None
        commitments = [each async for each in self._commitments(view, list(committed))]
        return ChainBlock(number=number, at=await view.timestamp(), transfers=transfers, commitments=commitments)

    async def _commitments(self, view: Any, committed: list[tuple[str, str]]) -> AsyncIterator[Published]:
        """The texts are in the block's state. One under a timelock counts from the block that reveals it."""
        from bittensor.metagraph import fetch_commitments

        stored = await fetch_commitments(view, self._settings.netuid) if committed else {}
        for event, hotkey in committed:
            texts = []
            if (own := stored.get(hotkey)) and event == "CommitmentRevealed":
                texts = [text for block, text in own.revealed if block == view.block]
            owner = await view.query(("SubtensorModule", "Owner"), [hotkey])
            for text in texts or [own.data if own else ""]:
                yield Published(hotkey=hotkey, owner=owner, text=text)


@contextmanager
def connected(settings: ChainSettings) -> Iterator[Chain]:
    with asyncio.Runner() as runner:
        chain = Chain(settings, runner)
        try:
            chain._wait(chain._client.connect())
            yield chain
        finally:
            chain._wait(chain._client.close())
