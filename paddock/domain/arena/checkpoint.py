"""A model's files, by content, and what the platform needs to know of them."""

import re
from collections.abc import Mapping
from typing import Literal

from paddock.domain.frozen import Frozen, canonical, sha256
from paddock.domain.memory import Footprint

Kind = Literal["generate", "classify"]


class Checkpoint(Frozen):
    repo: str
    revision: str
    """The commit. For a folder, its digest."""
    digest: str
    files: Mapping[str, str]
    """Each file's name, and its key in the object store."""
    size_bytes: int
    architecture: str
    kind: Kind
    num_parameters: int
    max_positions: int | None
    kv_bytes_per_token: int
    """In float32. An encoder keeps none."""
    labels: tuple[str, ...]
    quantization: str | None
    has_chat_template: bool
    special_tokens: tuple[str, ...]
    footprint: Footprint | None = None

    @property
    def has_code(self) -> bool:
        return any(name.endswith(".py") for name in self.files)

    @property
    def in_memory(self) -> Footprint:
        """Its footprint. For a checkpoint that was stored without one, it is estimated from the counts."""
        if self.footprint:
            return self.footprint
        floats, packed = (0, self.size_bytes) if self.quantization else (self.num_parameters, 0)
        return Footprint(floats=floats, packed_bytes=packed, kv_layers=1, kv_width=self.kv_bytes_per_token // 4)


def digest_of(files: Mapping[str, str]) -> str:
    return sha256(canonical(dict(files)))


def cpu_cannot_serve(checkpoint_or_scheme: Checkpoint | str | None) -> str | None:
    """Why the engine of the profile `cpu` cannot serve these weights, or None."""
    scheme = checkpoint_or_scheme.quantization if isinstance(checkpoint_or_scheme, Checkpoint) else checkpoint_or_scheme
    # vLLM leaves W4A8 to a kernel of torch's own.
    if not scheme or scheme.lower() == "w4a8":
        return None
    # vLLM's csrc/cpu/torch_bindings.cpp says which kernels each instruction set gets.
    if re.fullmatch(r"w\da16|.*(gptq|awq).*", scheme.lower()):
        cause = "vLLM's kernel for packed integer weights needs AVX-512, and this engine is built for AVX2"
    elif scheme.lower() == "w8a8":
        cause = "vLLM's 8-bit integer kernels need oneDNN, and this engine is built without it"
    elif "fp8" in scheme.lower():
        cause = "vLLM's FP8 kernels need AVX-512, and this engine is built for AVX2"
    else:
        cause = "this engine is built for AVX2, and for W4A8 and unquantised weights only"
    return f"The CPU engine cannot serve {scheme} weights: {cause}. Submit the model unquantised, or serve it on a GPU."
