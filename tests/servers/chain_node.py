"""A Bittensor node in memory, behind the official client's own seam for one. No real node runs in the tests."""

import copy
from collections import defaultdict

from paddock.adapters.clock import now


class Node:
    """It has the methods of `bittensor.Substrate` that reading needs. `on_read` is called before each."""

    def __init__(self, head):
        self.head = self.finalised = head
        self.on_read, self._events = lambda: None, defaultdict(list)
        self._maps = {"CommitmentOf": {}, "RevealedCommitments": {}, "Owner": {}}
        self._states, self._times = {}, {}

    def transfer(self, index, payer, to, rao):
        self._event(index, "Balances", "Transfer", {"from": payer, "to": to, "amount": rao})

    def commit(self, hotkey, text, netuid=10, owner=None):
        data = text if isinstance(text, bytes) else text.encode()
        chunks = [data[at : at + 128] for at in range(0, len(data), 128)]
        info = {"fields": [{f"Raw{len(chunk)}": f"0x{chunk.hex()}"} for chunk in chunks]}
        self._maps["CommitmentOf"][netuid, hotkey] = {"deposit": 0, "block": self.head + 1, "info": info}
        self._maps["Owner"][hotkey,] = owner or hotkey
        self._event(len(self._events[self.head + 1]), "Commitments", "Commitment", {"netuid": netuid, "who": hotkey})

    def unlock(self, hotkey, text, netuid=10):
        """The chain decrypts a commitment that was under a timelock."""
        stored = (len(text) << 2 | 1).to_bytes(2, "little") + text.encode()
        self._maps["RevealedCommitments"].setdefault((netuid, hotkey), []).append((f"0x{stored.hex()}", self.head + 1))
        self._event(None, "Commitments", "CommitmentRevealed", {"netuid": netuid, "who": hotkey})

    def make_blocks(self, count=1, final=True):
        for _ in range(count):
            self._event(0, "System", "ExtrinsicSuccess", {})
            self.head += 1
            self._states[self.head], self._times[self.head] = copy.deepcopy(self._maps), now()
        self.finalised = self.head if final else self.finalised

    def _event(self, index, module, name, attributes):
        event = {"module_id": module, "event_id": name, "attributes": attributes}
        self._events[self.head + 1].append({"extrinsic_idx": index, "event": event, **event})

    async def connect(self):
        self.on_read()

    async def close(self):
        pass

    async def finalized_block_number(self):
        self.on_read()
        return self.finalised

    async def block_hash(self, block):
        assert block <= self.finalised, "a block that may still change was read"
        return hex(block)

    async def query(self, module, name, params=None, block_hash=None):
        self.on_read()
        if (module, name) == ("System", "Events"):
            return self._events[int(block_hash, 16)]
        if (module, name) == ("Timestamp", "Now"):
            return int(self._times[int(block_hash, 16)].timestamp() * 1000) + 1
        return self._states[int(block_hash, 16)][name].get(tuple(params))

    async def query_map(self, module, name, params=None, block_hash=None):
        self.on_read()
        stored = self._states[int(block_hash, 16)].get(name, {}) if block_hash else {}
        return [(key[1], value) for key, value in stored.items() if key[0] == params[0]]
