"""The memory plan: whether an engine fits its devices, and what it takes of each."""

import math
from dataclasses import dataclass

from paddock.domain.frozen import Frozen

GIB = 2**30
# The engine and torch themselves. On a GPU, this is the CUDA context and the captured graphs.
OVERHEAD_GIB = 1.5
# NCCL's buffers, on each GPU of an engine that has several.
COLLECTIVES_GIB = 1.5
# The sampler sorts each sequence's logits in float32, and holds several copies meanwhile.
SAMPLER_BYTES_PER_LOGIT = 32


class Footprint(Frozen):
    """What a checkpoint takes in memory. A count that its files do not give is 0."""

    floats: int
    """The elements that are loaded in the engine's dtype."""
    packed_bytes: int = 0
    """Quantised tensors, which stay as they are stored."""
    kv_layers: int = 0
    kv_width: int = 0
    """The elements that one layer caches for a token."""
    sliding_layers: int = 0
    """Those of `kv_layers` that keep only the last `window` tokens."""
    window: int = 0
    state_bytes: int = 0
    """What state-space layers keep for a sequence, whatever its length."""
    heads: int = 0
    kv_heads: int = 0
    activation_width: int = 0
    """The elements that a token takes within the widest layer."""
    logits: int = 0

    def with_draft(self, draft: "Footprint") -> "Footprint":
        """A draft model adds its weights, and layers to the cache."""
        layers = math.ceil(draft.kv_layers * draft.kv_width / (self.kv_width or 1))
        weights = {"floats": self.floats + draft.floats, "packed_bytes": self.packed_bytes + draft.packed_bytes}
        return self.but(**weights, kv_layers=self.kv_layers + layers)


@dataclass(frozen=True)
class Demand:
    """What is asked of an engine. A limit that is None is left to it, and `cache_gib` fixes a CPU's cache.

    Its GPUs hold this many `copies` of the model, each cut into `stages` of layers.
    """

    context: int
    concurrency: int
    float_bytes: int = 2
    kv_bytes: int = 2
    max_sequences: int | None = None
    step_tokens: int | None = None
    cache_gib: int | None = None
    offloaded_gib: float = 0
    quantized_on_load: bool = False
    copies: int = 1
    stages: int = 1


@dataclass(frozen=True)
class Devices:
    """The devices of one engine, which may use `room_gib` of each. `gpu_gib` is a GPU's size, and None on a CPU."""

    room_gib: float
    gpu_gib: float | None = None
    count: int = 1
    model: str = ""


class MemoryPlan(Frozen):
    """Sizes are of each device. `contexts` is how many whole ones the cache holds, up to the concurrency."""

    gpus: int
    room_gib: float
    weights_gib: float
    cache_gib: float
    overhead_gib: float
    context: int
    contexts: int
    max_sequences: int | None
    """The engine's limit on sequences, or None for its own."""
    cache_tokens: int = 0
    problem: str | None

    @property
    def gib(self) -> float:
        return self.weights_gib + self.cache_gib + self.overhead_gib

    @property
    def total_gib(self) -> float:
        return self.gib * max(self.gpus, 1)

    def __str__(self) -> str:
        where = f"on each of {self.gpus} GPUs" if self.gpus > 1 else "on one GPU" if self.gpus else "on the CPU"
        held = f" for {self.contexts} x {self.context:,} tokens" if self.cache_gib else ""
        return (
            f"{self.gib:.1f} GiB of {self.room_gib:.1f} {where} (weights {self.weights_gib:.1f}, "
            f"cache {self.cache_gib:.1f}{held}, overhead {self.overhead_gib:.1f})"
        )


def plan_memory(model: Footprint, demand: Demand, devices: Devices) -> MemoryPlan:
    """An engine fits if its cache holds one whole context, as the engines have it. Further requests can queue."""
    sequences, step_tokens = _batch_limits(demand, devices)
    # The GPUs that share one copy of the model, and those that share one layer.
    count = max(devices.count // demand.copies, 1)
    width = max(count // demand.stages, 1)
    stored = model.floats * (1 if demand.quantized_on_load else demand.float_bytes) + model.packed_bytes
    weights = max(stored / GIB / count - demand.offloaded_gib, 0)
    overhead = OVERHEAD_GIB + COLLECTIVES_GIB * (devices.count > 1)
    state = model.state_bytes / GIB / count
    one_context = _kv_gib(model, demand, step_tokens, width) / demand.stages + state
    max_sequences = demand.max_sequences
    if devices.gpu_gib is None:
        cache: float = demand.cache_gib or math.ceil(demand.concurrency * one_context)
    else:
        activations = step_tokens * model.activation_width * demand.float_bytes / width
        overhead += (activations + sequences * model.logits * SAMPLER_BYTES_PER_LOGIT) / GIB
        left = devices.room_gib - weights - overhead
        cache = max(one_context, min(left, demand.concurrency * one_context))
        if state:
            # vLLM refuses to capture its graphs unless the cache has a state for every sequence that it may run.
            max_sequences = max(1, min(sequences, int(left / state)))
    plan = MemoryPlan(
        gpus=devices.count if devices.gpu_gib else 0,
        room_gib=devices.room_gib,
        weights_gib=weights,
        cache_gib=cache,
        overhead_gib=overhead,
        context=demand.context,
        contexts=min(demand.concurrency, int(cache / one_context + 1e-9)) if one_context else demand.concurrency,
        max_sequences=max_sequences,
        cache_tokens=int(cache / one_context * demand.context) if one_context else 0,
        problem=None,
    )
    if not splits_over(model, width):
        heads = f"{model.heads} attention heads and {model.kv_heads} key-value heads"
        return plan.but(problem=f"its {heads} cannot be split over {width} GPUs")
    if not plan.contexts:
        needs = f"a context of {demand.context:,} tokens needs {one_context:.1f} GiB of cache"
        return plan.but(problem=f"{needs}, and kv_cache_gib is {cache:g}")
    if (lacking := plan.gib - devices.room_gib) > 1e-9:
        return plan.but(problem=f"it needs {plan}, which is {lacking:.1f} GiB too much")
    return plan


def on_fewest_gpus(model: Footprint, demand: Demand, devices: Devices) -> MemoryPlan:
    """The plan for the least power of two of these GPUs that holds all contexts, or else for the most it can use."""
    counts = (2**power for power in range(devices.count.bit_length()))
    usable = (Devices(devices.room_gib, devices.gpu_gib, n, devices.model) for n in counts if splits_over(model, n))
    plans = [plan_memory(model, demand, each) for each in usable]
    return next((plan for plan in plans if not plan.problem and plan.contexts == demand.concurrency), plans[-1])


def splits_over(model: Footprint, gpus: int) -> bool:
    """Key-value heads that are fewer than the GPUs are copied."""
    return model.heads % gpus == 0 and (model.kv_heads % gpus == 0 or gpus % model.kv_heads == 0)


def _kv_gib(model: Footprint, demand: Demand, step_tokens: int, gpus: int) -> float:
    in_a_window = min(demand.context, model.window + step_tokens)
    tokens = (model.kv_layers - model.sliding_layers) * demand.context + model.sliding_layers * in_a_window
    return tokens * model.kv_width * demand.kv_bytes / min(gpus, model.kv_heads or gpus) / GIB


def _batch_limits(demand: Demand, devices: Devices) -> tuple[int, int]:
    """The most sequences and tokens in a step. vLLM's defaults grow with the GPU, but for an A100."""
    size = 0 if "a100" in devices.model.lower() else devices.gpu_gib or 0
    sequences, tokens = (1024, 16384) if size >= 160 else (1024, 8192) if size >= 70 else (256, 2048)
    return demand.max_sequences or sequences, demand.step_tokens or tokens
