"""What a model's config.json says. A stranger wrote it, so no value is taken to have the right type."""

from difflib import get_close_matches
from typing import Any

from paddock.adapters.weights.architectures import Architectures
from paddock.adapters.weights.origin import Origin
from paddock.domain.arena.checkpoint import Kind
from paddock.domain.errors import Refused
from paddock.domain.text import printable

CONFIG = "config.json"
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

    def architecture(self, supported: Architectures) -> tuple[str, Kind]:
        model, names = self._origin.name, self.values.get("architectures")
        if not (isinstance(names, list) and names and isinstance(names[0], str)):
            raise Refused(f'{self._origin.what(CONFIG)} names no architecture. Add one under "architectures".')
        name, kind = printable(names[0][:100]), supported.kind(names[0])
        if self.values.get("auto_map") and name not in supported.self_contained:
            raise Refused(
                f"{model} needs remote code for its architecture {name} (auto_map in {CONFIG}), and a model's own "
                "code is never run. Submit a version that Transformers loads by itself."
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
        limit = self._number("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length")
        if limit and self.values.get("model_type") in ("roberta", "xlm-roberta", "camembert"):
            # Their positions start after the padding token's id.
            return limit - (self._number("pad_token_id") or 1) - 1
        return limit or None

    @property
    def kv_bytes_per_token(self) -> int:
        layers = self._number("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        if isinstance(kinds := self._text.get("layer_types"), list):
            layers -= sum(kind in ("linear_attention", "mamba", "conv") for kind in kinds)
        if latent := self._number("kv_lora_rank"):
            return max(layers, 0) * (latent + self._number("qk_rope_head_dim")) * _FLOAT32_BYTES
        heads = self._number("num_attention_heads", "n_head", "n_heads", "num_heads")
        if not heads:
            return 0
        shares_one = self._text.get("multi_query") and not self._text.get("new_decoder_architecture")
        kv_heads = 1 if shares_one else self._number("num_key_value_heads", "num_kv_heads", "n_head_kv") or heads
        head_size = self._number("head_dim") or self._number("hidden_size", "n_embd", "d_model", "n_embed") // heads
        return 2 * max(layers, 0) * kv_heads * head_size * _FLOAT32_BYTES

    @property
    def labels(self) -> tuple[str, ...]:
        names = table(self.values, "id2label")
        count = len(names) or self._number("num_labels") or 2
        if count > _MOST_LABELS or (names and names.keys() != {str(number) for number in range(count)}):
            raise Refused(f"{self._origin.what(CONFIG)} must number at most {_MOST_LABELS:,} labels, from 0 up.")
        return tuple(printable(str(names.get(str(number), f"LABEL_{number}"))) for number in range(count))

    def _number(self, *spellings: str) -> int:
        """The positive whole number under the first of these keys that has one, or 0."""
        for key in spellings:
            if type(value := self._text.get(key)) is int and 0 < value < 2**31:
                return value
        return 0


def table(values: dict[str, Any], key: str) -> dict[str, Any]:
    """The JSON object under a key, or an empty one if the key holds anything else."""
    value = values.get(key)
    return value if isinstance(value, dict) else {}
