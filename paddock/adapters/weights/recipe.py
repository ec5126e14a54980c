"""Which of a model's matrices become 4-bit, and in groups of what size."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from paddock.domain.arena.tensors import Tensor
from paddock.domain.errors import Refused

# The sizes that vLLM's 4-bit kernels share. A larger group needs fewer scales.
_GROUP_SIZES = (128, 64, 32)
_IN_A_LAYER = re.compile(r"\.\d+\.")
# Routers are tiny and decide which expert runs. Embeddings, and towers for images and sound, stay as they are.
_KEPT = re.compile(r"embed|norm|router|(\.|expert_)gate$|vision|visual|audio|projector")


@dataclass(frozen=True)
class Recipe:
    group_size: int
    ignore: tuple[str, ...]

    def applied_to(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The tensors that the quantiser will write."""
        written, ignored = dict(tensors), set(self.ignore)
        for name, tensor in tensors.items():
            if name.endswith(".weight") and len(tensor.shape) == 2 and name.removesuffix(".weight") not in ignored:
                rows, width = written.pop(name).shape
                written[f"{name}_packed"] = Tensor("I32", (rows, width // 8))
                written[f"{name}_scale"] = Tensor(tensor.dtype, (rows, width // self.group_size))
                written[f"{name}_shape"] = Tensor("I64", (2,))
        return written


def choose_recipe(model: str, architecture: str, tensors: Mapping[str, Tensor]) -> Recipe:
    def refuse(cause: str) -> Refused:
        return Refused(f"{model} cannot be quantised to W4A16: {cause}. Submit it as it is, or already quantised.")

    if architecture.startswith("GPT2"):
        raise refuse("GPT-2 stores its matrices transposed, and llmcompressor packs only linear layers")
    if any("experts" in name and len(tensor.shape) == 3 for name, tensor in tensors.items()):
        raise refuse("its experts are fused into one tensor, whose layout differs from model to model")
    shapes = {name.removesuffix(".weight"): t.shape for name, t in tensors.items() if name.endswith(".weight")}
    widths = {
        module: shape[1]
        for module, shape in shapes.items()
        if len(shape) == 2 and _IN_A_LAYER.search(f".{module}") and not _KEPT.search(module)
    }
    if not widths:
        raise refuse("it has no linear layers")
    if not all(tensors[f"{module}.weight"].dtype in ("BF16", "F16", "F32") for module in widths):
        raise refuse("its weights are not 16-bit or 32-bit floats")
    group_size = next((size for size in _GROUP_SIZES if not any(width % size for width in widths.values())), None)
    if group_size is None:
        odd = next(width for width in widths.values() if width % _GROUP_SIZES[-1])
        raise refuse(f"a layer's width of {odd} is not a multiple of {_GROUP_SIZES[-1]}")
    # A tied head has no tensor of its own, but an engine still makes a layer for it.
    ignore = {"lm_head", *(module for module in shapes.keys() - widths.keys() if not module.endswith("norm"))}
    return Recipe(group_size, tuple(sorted(ignore)))
