"""What a checkpoint will take in memory, from its config and its tensors' headers.

A config leaves out whatever is its class's default, as Gemma 3's does its heads and its vocabulary. So where a tensor's
shape tells, it is believed first.
"""

import re
from collections.abc import Mapping

from paddock.adapters.weights.config import Config, table
from paddock.domain.arena.checkpoint import Kind
from paddock.domain.arena.tensors import INPUT_EMBEDDING, Tensor
from paddock.domain.memory import Footprint

_FLOATS = ("F16", "BF16", "F32", "F64")
_TOWERS = re.compile(r"vision|visual|audio|(^|\.)mtp\.")
_CONVOLUTION = re.compile(r"conv(1d)?\.weight$")
# It is kept in float32 at most, and the prefix cache holds one state beside the running one.
_STATE_BYTES = 2 * 4


def read_footprint(
    config: Config, tensors: Mapping[str, Tensor], kind: Kind = "generate", *, caches: bool = True
) -> Footprint:
    """An encoder is the one kind of model that `caches` nothing."""
    text = {name: tensor for name, tensor in tensors.items() if tensor.shape and not _TOWERS.search(name)}
    layers, width = _kv_layout(config, text) if caches else (0, 0)
    hidden = config.number("hidden_size", "n_embd", "d_model", "n_embed")
    in_experts = config.number("moe_intermediate_size") * config.number("num_experts_per_tok")
    inner = max(config.number("intermediate_size", "n_inner"), in_experts) or 4 * hidden
    embeddings = [tensor.shape[0] for name, tensor in text.items() if INPUT_EMBEDDING.search(name)]
    return Footprint(
        floats=sum(tensor.elements for tensor in tensors.values() if tensor.dtype in _FLOATS),
        packed_bytes=sum(tensor.bits for tensor in tensors.values() if tensor.dtype not in _FLOATS) // 8,
        kv_layers=layers,
        kv_width=width,
        sliding_layers=min(layers, config.sliding_layers),
        window=config.number("sliding_window"),
        state_bytes=_state_elements(config, text) * _STATE_BYTES,
        heads=config.heads,
        kv_heads=config.kv_heads,
        activation_width=3 * inner + 4 * hidden,
        logits=max(embeddings, default=config.number("vocab_size")) if kind == "generate" else 0,
    )


def _kv_layout(config: Config, tensors: Mapping[str, Tensor]) -> tuple[int, int]:
    """The layers that cache keys and values, and the elements that each keeps for a token."""
    recurrent = {name.rpartition(".")[0] for name in tensors if name.endswith(".A_log")}
    rows = {}
    for name, tensor in tensors.items():
        module, found, leaf = name.rpartition(".k_proj.")
        # GPTQ and AWQ store a matrix transposed, and bitsandbytes as one column.
        if found and module not in recurrent and len(tensor.shape) == 2 and tensor.shape[1] > 1:
            if leaf in ("weight", "weight_packed"):
                rows[module] = tensor.shape[0]
            elif leaf == "scales":
                rows[module] = tensor.shape[1]
    if rows and not config.number("kv_lora_rank"):
        return len(rows), 2 * max(rows.values())
    return config.kv_layers, config.kv_width


def _state_elements(config: Config, tensors: Mapping[str, Tensor]) -> int:
    """A state-space layer keeps its convolution's last inputs, and a state for each of its decay rates."""
    linear = table(config.values, "linear_attn_config").get("head_dim")
    per_head = (
        config.number("linear_key_head_dim") * config.number("linear_value_head_dim")
        or config.number("mamba_head_dim", "mamba_d_head", "mamba_headdim", "head_dim")
        * config.number("ssm_state_size", "mamba_d_state", "state_size")
        or (linear**2 if type(linear) is int else 128**2)
    )
    total = 0
    for name, tensor in tensors.items():
        if name.endswith(".A_log"):
            # Mamba 1 has a rate for each element of its state, and its successors one for each head.
            total += tensor.elements * (1 if len(tensor.shape) == 2 else per_head)
        elif _CONVOLUTION.search(name) and len(tensor.shape) == 3:
            total += tensor.elements
    return total
