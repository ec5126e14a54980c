"""How a checkpoint is quantised, in whichever tool's words it says so."""

from dataclasses import dataclass
from typing import Any

from paddock.adapters.weights.config import Config, table
from paddock.adapters.weights.origin import Origin
from paddock.domain.arena.tensors import Packing
from paddock.domain.text import printable

# These tools write their settings beside config.json.
SCHEME_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq", "hf_quant_config.json": "modelopt"}


@dataclass(frozen=True)
class Scheme:
    name: str | None = None
    packings: tuple[Packing, ...] = ()


def read_scheme(origin: Origin, config: Config) -> Scheme:
    settings = (
        table(config.values, "quantization_config")
        or table(table(config.values, "text_config"), "quantization_config")
        or table(config.values, "compression_config")
    )
    for file, method in SCHEME_FILES.items():
        if not settings and file in origin.sizes:
            settings = {"quant_method": method} | origin.json(file)
    if not settings:
        return Scheme()
    unnamed = "bitsandbytes" if settings.get("load_in_4bit") or settings.get("load_in_8bit") else "quantised"
    method = printable(str(settings.get("quant_method") or unnamed).lower()[:40])
    if method == "compressed-tensors":
        return _compressed_tensors(table(settings, "config_groups"))
    return Scheme(method, (_packing(settings),))


def _compressed_tensors(groups: dict[str, Any]) -> Scheme:
    quantised = [group for name in groups if table(group := table(groups, name), "weights")]
    names = sorted({_name(group) for group in quantised})
    packings = {_packing(group["weights"]): None for group in quantised}
    return Scheme("+".join(names) or "compressed-tensors", tuple(packings) or (_packing({}),))


def _name(group: dict[str, Any]) -> str:
    weights, activations = group["weights"], table(group, "input_activations")
    if weights.get("type") == "float":
        return f"fp{_packing(weights).bits}"
    return f"w{_packing(weights).bits}a{_packing(activations).bits if activations else 16}"


def _packing(settings: dict[str, Any]) -> Packing:
    bits = settings.get("num_bits") or settings.get("bits") or settings.get("w_bit")
    group_size = settings.get("group_size")
    return Packing(
        bits=bits if type(bits) is int and 1 <= bits <= 16 else 4,
        group_size=group_size if type(group_size) is int and group_size > 0 else None,
    )
