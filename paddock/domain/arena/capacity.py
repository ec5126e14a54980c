"""What the arena's engines take of the device. Submissions with the same weights share one engine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.records import Model
from paddock.domain.errors import Refused
from paddock.domain.memory import Demand, Devices, MemoryPlan, on_fewest_gpus, plan_memory

SERVING = "arena/"
ACTIVE = ("pending", "deployed", "inactive")
ON_A_CPU = Demand(context=0, concurrency=2, float_bytes=4, kv_bytes=4)


@dataclass(frozen=True)
class Limits:
    """The arena's memory and context length, and what is asked of each engine.

    With `whole_gpus`, an engine shares none. `lent_gib` is what an open round has of the memory for now.
    """

    memory_gib: float
    context_tokens: int
    demand: Demand = ON_A_CPU
    gpus: Devices | None = None
    whole_gpus: bool = False
    lent_gib: float = 0

    def context_of(self, checkpoint: Checkpoint) -> int:
        return min(checkpoint.max_positions or self.context_tokens, self.context_tokens)

    def check_reply_length(self, checkpoint: Checkpoint, tokens: int) -> None:
        if tokens > (context := self.context_of(checkpoint)) // 2:
            raise Refused(f"max_output_tokens is {tokens}, over half of the model's context of {context}. Lower it.")

    def plan(self, checkpoint: Checkpoint) -> MemoryPlan:
        model, demand = checkpoint.in_memory, replace(self.demand, context=self.context_of(checkpoint))
        plan = on_fewest_gpus(model, demand, self.gpus or Devices(self.memory_gib))
        if self.gpus and not self.whole_gpus:
            # The engine is given only what was planned for it, which bounds the sequences that it can run.
            given = plan_memory(model, demand, Devices(plan.gib, self.gpus.gpu_gib, plan.gpus))
            return plan.but(max_sequences=given.max_sequences)
        return plan

    def memory_of(self, checkpoints: Iterable[Checkpoint]) -> float:
        plans = map(self.plan, {checkpoint.digest: checkpoint for checkpoint in checkpoints}.values())
        return sum(plan.gpus * plan.room_gib if self.whole_gpus else plan.total_gib for plan in plans)

    def never_holds(self, checkpoints: Sequence[Checkpoint]) -> str | None:
        """Why these engines would not fit even an empty arena."""
        for checkpoint in checkpoints:
            if problem := self.plan(checkpoint).problem:
                return f"{checkpoint.repo} is too large for the device: {problem}. Submit a smaller or quantised model."
        if (needed := self.memory_of(checkpoints)) > self.memory_gib + 1e-6:
            return (
                f"It is too large for the device: it needs {needed:.1f} GiB, and the arena has {self.memory_gib:.1f}."
            )
        return None


def owner_of(checkpoint: Checkpoint) -> str:
    return SERVING + checkpoint.digest[:16]


def same_tensors(one: Checkpoint, other: Checkpoint) -> bool:
    first, second = ({key for name, key in c.files.items() if name.endswith(".safetensors")} for c in (one, other))
    return first == second


def holds_room(model: Model) -> bool:
    return model.status in ("deployed", "inactive") or (model.status == "pending" and model.facts.admitted)


def lack_of_room(model: Model, others: Sequence[Model], limits: Limits) -> str | None:
    taken = [checkpoint for other in others if holds_room(other) for checkpoint in other.facts.served]
    used, total = limits.memory_of(taken), limits.memory_of([*taken, *model.facts.served])
    if total > max(used, room := limits.memory_gib - limits.lent_gib) + 1e-6:
        awaited = "a teardown" if total > limits.memory_gib else "the round that has the GPU"
        needs = f"it needs {total - used:.1f} GiB, and {max(0.0, room - used):.1f} is free"
        return f"The device is full: {needs}. It waits for {awaited}."
    return None
