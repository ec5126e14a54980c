"""What the arena's engines take of the device. Submissions with the same weights share one engine."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.records import Model
from paddock.domain.errors import Refused

SERVING = "arena/"
ACTIVE = ("pending", "deployed", "inactive")
GIB = 2**30
# On a GPU the weights take half of that, and the rest adds to the KV cache.
BYTES_PER_PARAMETER = 4
# vLLM and torch themselves, in two processes.
OVERHEAD_GIB = 1.5


@dataclass(frozen=True)
class Limits:
    """The arena's memory and context length. `taken` rounds an engine's GiB up, where it gets whole GPUs."""

    memory_gib: float
    context_tokens: int
    taken: Callable[[float], float] = float

    @property
    def max_parameters(self) -> int:
        return max(0, int((self.memory_gib - OVERHEAD_GIB) * GIB / BYTES_PER_PARAMETER))

    def context_of(self, checkpoint: Checkpoint) -> int:
        return min(checkpoint.max_positions or self.context_tokens, self.context_tokens)

    def check_reply_length(self, checkpoint: Checkpoint, tokens: int) -> None:
        if tokens > (context := self.context_of(checkpoint)) // 2:
            raise Refused(f"max_output_tokens is {tokens}, over half of the model's context of {context}. Lower it.")

    def kv_cache_gib(self, checkpoint: Checkpoint) -> int:
        """The size of a KV cache that holds two whole contexts."""
        return math.ceil(2 * self.context_of(checkpoint) * checkpoint.kv_bytes_per_token / GIB)

    def memory_of(self, checkpoints: Iterable[Checkpoint]) -> float:
        distinct = {checkpoint.digest: checkpoint for checkpoint in checkpoints}.values()
        needs = (c.num_parameters * BYTES_PER_PARAMETER / GIB + self.kv_cache_gib(c) + OVERHEAD_GIB for c in distinct)
        return sum(map(self.taken, needs))


def owner_of(checkpoint: Checkpoint) -> str:
    return SERVING + checkpoint.digest[:16]


def same_tensors(one: Checkpoint, other: Checkpoint) -> bool:
    first, second = ({key for name, key in c.files.items() if name.endswith(".safetensors")} for c in (one, other))
    return first == second


def holds_room(model: Model) -> bool:
    return model.status in ("deployed", "inactive") or (model.status == "pending" and model.facts.admitted)


def too_large(model: Model, limits: Limits) -> str | None:
    if (needed := limits.memory_of(model.facts.served)) > limits.memory_gib:
        return f"It is too large for the device: it needs {needed:.1f} GiB, and the arena has {limits.memory_gib:.1f}."
    return None


def lack_of_room(model: Model, others: Sequence[Model], limits: Limits) -> str | None:
    taken = [checkpoint for other in others if holds_room(other) for checkpoint in other.facts.served]
    used, total = limits.memory_of(taken), limits.memory_of([*taken, *model.facts.served])
    if total > max(used, limits.memory_gib):
        free = max(0.0, limits.memory_gib - used)
        return f"The device is full: it needs {total - used:.1f} GiB, and {free:.1f} is free. It waits for a teardown."
    return None
