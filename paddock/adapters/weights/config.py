"""What a model's config.json says. A stranger wrote it, so no value is taken to have the right type."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from paddock.adapters.model_folders import CONFIG
from paddock.adapters.weights.architectures import Architectures
from paddock.adapters.weights.origin import Origin
from paddock.domain.arena.checkpoint import Kind
from paddock.domain.arena.tensors import Packing
from paddock.domain.errors import Refused
from paddock.domain.text import printable

# These tools write their settings beside config.json.
SCHEME_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq", "hf_quant_config.json": "modelopt"}
_FLOAT32_BYTES = 4
_MOST_LABELS = 100_000


class Config:
    def __init__(self, origin: Origin) -> None:
        if CONFIG not in origin.sizes:
            adapter = "adapter_config.json" in origin.sizes
            advice = "Merge the adapter into its base model" if adapter else "Save the model with Transformers"
            raise Refused(f"{origin.name} has no {CONFIG}. {advice}.")
        self._origin = origin
        self.values = origin.json(CONFIG)
        # A multimodal model keeps its language model's settings apart.
        self._text = self.values | table(self.values, "llm_config") | table(self.values, "text_config")

    def architecture(self, supported: Architectures, *, remote_code: bool = False) -> tuple[str, Kind]:
        model, names = self._origin.name, self.values.get("architectures")
        if not (isinstance(names, list) and names and isinstance(names[0], str)):
            raise Refused(f'{self._origin.what(CONFIG)} names no architecture. Add one under "architectures".')
        name, kind = printable(names[0][:100]), supported.kind(names[0])
        if self.values.get("auto_map") and remote_code:
            # vLLM hands an architecture that it lacks to Transformers, which loads the model's own.
            kind = kind or ("classify" if name.endswith("ForSequenceClassification") else "generate")
        elif self.values.get("auto_map") and name not in supported.self_contained:
            raise Refused(
                f"{model} needs remote code for its architecture {name} (auto_map in {CONFIG}), and a model's own "
                "code is not run. Submit a version that Transformers loads by itself, or ask the operator to allow it."
            )
        if kind is None or self.values.get("is_encoder_decoder"):
            near = get_close_matches(name, (supported.generate | supported.classify) - {name}, n=1, cutoff=0.95)
            advice = f"Did you mean {near[0]}?" if near else "Submit a causal language model or a sequence classifier."
            raise Refused(
                f"{model} has the unsupported architecture {name}: "
                f"this vLLM release can neither chat nor classify with it. {advice}"
            )
        return name, kind

    @property
    def tied(self) -> bool:
        # Transformers leaves the setting out where it is true.
        return bool(self.values.get("tie_word_embeddings", self._text.get("tie_word_embeddings", True)))

    @property
    def max_positions(self) -> int | None:
        limit = self.number("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length")
        if limit and self.values.get("model_type") in ("roberta", "xlm-roberta", "camembert"):
            # Their positions start after the padding token's id.
            return limit - (self.number("pad_token_id") or 1) - 1
        return limit or None

    @property
    def heads(self) -> int:
        return self.number("num_attention_heads", "n_head", "n_heads", "num_heads")

    @property
    def kv_heads(self) -> int:
        shares_one = self._text.get("multi_query") and not self._text.get("new_decoder_architecture")
        if shares_one or self.number("kv_lora_rank"):
            return 1
        return self.number("num_key_value_heads", "num_kv_heads", "n_head_kv") or self.heads

    @property
    def kv_layers(self) -> int:
        return max(self._layers - self._layers_of("linear_attention", "mamba", "conv"), 0)

    @property
    def kv_width(self) -> int:
        """The elements that one layer caches for a token."""
        if latent := self.number("kv_lora_rank"):
            return latent + self.number("qk_rope_head_dim")
        if not self.heads:
            return 0
        hidden = self.number("hidden_size", "n_embd", "d_model", "n_embed")
        return 2 * self.kv_heads * (self.number("head_dim") or hidden // self.heads)

    @property
    def kv_bytes_per_token(self) -> int:
        return self.kv_layers * self.kv_width * _FLOAT32_BYTES

    @property
    def sliding_layers(self) -> int:
        if not self.number("sliding_window"):
            return 0
        if "layer_types" not in self._text and self._text.get("model_type") == "gemma3_text":
            return self._layers - self._layers // (self.number("sliding_window_pattern") or 6)
        return self._layers_of("sliding_attention")

    @property
    def _layers(self) -> int:
        return self.number("num_hidden_layers", "n_layer", "n_layers", "num_layers")

    def _layers_of(self, *kinds: str) -> int:
        listed = self._text.get("layer_types")
        return sum(kind in kinds for kind in listed) if isinstance(listed, list) else 0

    @property
    def labels(self) -> tuple[str, ...]:
        names = table(self.values, "id2label")
        count = len(names) or self.number("num_labels") or 2
        if count > _MOST_LABELS or (names and names.keys() != {str(number) for number in range(count)}):
            raise Refused(f"{self._origin.what(CONFIG)} must number at most {_MOST_LABELS:,} labels, from 0 up.")
        return tuple(printable(str(names.get(str(number), f"LABEL_{number}"))) for number in range(count))

    def number(self, *spellings: str) -> int:
        """The positive whole number under the first of these keys that has one, or 0."""
        for key in spellings:
            if type(value := self._text.get(key)) is int and 0 < value < 2**31:
                return value
        return 0


def table(values: dict[str, Any], key: str) -> dict[str, Any]:
    """The JSON object under a key, or an empty one if the key holds anything else."""
    value = values.get(key)
    return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class Scheme:
    """How a checkpoint is quantised, in whichever tool's words it says so."""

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
