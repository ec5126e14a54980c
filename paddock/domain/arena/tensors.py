"""What the header of a safetensors file says, and how many parameters that makes."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paddock.domain.errors import Refused
from paddock.domain.text import printable

LENGTH_BYTES = 8
_LARGEST_HEADER = 100_000_000
_BITS = {
    "F4": 4,
    **dict.fromkeys(("F6_E2M3", "F6_E3M2"), 6),
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8),
    **dict.fromkeys(("U16", "I16", "F16", "BF16"), 16),
    **dict.fromkeys(("U32", "I32", "F32"), 32),
    **dict.fromkeys(("U64", "I64", "F64", "C64"), 64),
}
_BUFFERS = {
    *("position_ids", "token_type_ids", "inv_freq", "original_inv_freq", "cos_cached", "sin_cached"),
    *("masked_bias", "causal_mask", "running_mean", "running_var", "num_batches_tracked"),
}
_QUANTIZATION_STATE = re.compile(
    r"(weight|input|output|proj)_(scale(_inv|_2|s)?|global_scale|zero_point|shape|g_idx|format)$"
    r"|\.((q|k|v|kv|prob|pre_quant)_scale|qzeros|scales|g_idx|SCB)$"
    r"|\.weight\.(absmax|quant_map|nested_absmax|nested_quant_map|quant_state\.\w+)$"
)
INPUT_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|embeddings?|tok_embeddings)\.weight$")
_OUTPUT_EMBEDDING = re.compile(r"(^|\.)(lm_head|embed_out)\.weight$")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bits(self) -> int:
        return self.elements * _BITS[self.dtype]


@dataclass(frozen=True)
class Packing:
    """One way in which a checkpoint quantises its weights."""

    bits: int
    group_size: int | None = None


def header_end(start: bytes, file_size: int, what: str) -> int:
    """Where the tensors begin, from the file's first `LENGTH_BYTES`."""
    if start.startswith(b"version "):
        raise Refused(f"{what} is a Git LFS pointer, not the weights. Get them with `git lfs pull`.")
    length = int.from_bytes(start[:LENGTH_BYTES], "little")
    if length > _LARGEST_HEADER:
        raise _damaged(what, "it does not start like a safetensors file")
    if LENGTH_BYTES + length > file_size:
        raise _damaged(what, f"it is truncated within its header, at {file_size:,} bytes")
    return LENGTH_BYTES + length


def read_header(start: bytes, file_size: int, what: str) -> dict[str, Tensor]:
    """A file's tensors, which must fill it exactly. `start` holds its bytes at least up to `header_end`."""
    position = begin = header_end(start, file_size, what)
    try:
        header = json.loads(start[LENGTH_BYTES:begin].decode())
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise _damaged(what, "its header is not a JSON object")
    entries = {name: _entry(name, entry, what) for name, entry in header.items() if name != "__metadata__"}
    for name, (tensor, (first, last)) in sorted(entries.items(), key=lambda item: item[1][1]):
        if begin + first != position or (last - first) * 8 != tensor.bits:
            raise _damaged(what, f"the offsets of {_shown(name)} don't fit its shape and its neighbours")
        position = begin + last
    if position != file_size:
        cause = "it is truncated" if position > file_size else "it is too long"
        raise _damaged(what, f"{cause}, with {file_size:,} bytes where its header describes {position:,}")
    return {name: tensor for name, (tensor, _) in entries.items()}


def count_parameters(tensors: Mapping[str, Tensor], *, tied: bool, packings: tuple[Packing, ...] = ()) -> int:
    """The count of the model before any quantisation: every expert, a tied matrix once, and no buffer."""
    counts = {
        name: _unpacked(name, tensors, packings) if packings else tensor.elements
        for name, tensor in tensors.items()
        if not _is_buffer(name, tensor) and not (packings and _QUANTIZATION_STATE.search(name))
    }
    inputs = {tensors[name].shape for name in counts if INPUT_EMBEDDING.search(name)} if tied else set()
    copies = {name for name in counts if _OUTPUT_EMBEDDING.search(name) and tensors[name].shape in inputs}
    return sum(count for name, count in counts.items() if name not in copies)


def _is_buffer(name: str, tensor: Tensor) -> bool:
    # GPT-2 and its relatives call their causal mask a bias.
    is_mask = name.endswith(("attn.bias", "attention.bias")) and len(tensor.shape) == 4
    return is_mask or name.rpartition(".")[2] in _BUFFERS


def _unpacked(name: str, tensors: Mapping[str, Tensor], packings: tuple[Packing, ...]) -> int:
    tensor, (module, _, leaf) = tensors[name], name.rpartition(".")
    is_four_bit_float = tensor.dtype == "U8" and (
        leaf.endswith("_blocks") or (leaf in ("weight", "weight_packed") and f"{module}.weight_scale" in tensors)
    )
    if is_four_bit_float or f"{name}.absmax" in tensors:
        return tensor.bits // 4
    if leaf == "qweight":
        # GPTQ may give each layer its own width, which these two reveal.
        rows, scales = tensors.get(f"{module}.g_idx"), tensors.get(f"{module}.scales")
        if rows and scales and scales.shape and rows.elements * scales.shape[-1] >= tensor.elements:
            return rows.elements * scales.shape[-1]
    elif leaf != "weight_packed":
        return tensor.elements
    elif (scales := tensors.get(f"{module}.weight_scale")) and scales.shape and tensor.shape:
        # Each row is padded to whole words, and a checkpoint may mix widths. A row's scales tell its real length.
        for packing in packings:
            length = scales.shape[-1] * (packing.group_size or 0)
            if tensor.shape[-1] in (-(-length * packing.bits // 32), -(-length // (32 // packing.bits))):
                return math.prod(tensor.shape[:-1]) * length
    return tensor.bits // min(packing.bits for packing in packings)


def _entry(name: str, entry: Any, what: str) -> tuple[Tensor, tuple[int, int]]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [first, last]} if (
            dtype in _BITS
            and len(shape) <= 32
            and all(type(n) is int and 0 <= n < 2**64 for n in (*shape, first, last))
        ):
            return Tensor(dtype, tuple(shape)), (first, last)
    raise _damaged(what, f"the entry of {_shown(name)} has no valid type, shape and offsets")


def _shown(name: str) -> str:
    return printable(name[:100])


def _damaged(what: str, cause: str) -> Refused:
    return Refused(f"{what} is damaged: {cause}. Save or upload it again.")
