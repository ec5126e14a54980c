import pytest

from paddock.adapters.weights.recipe import choose_recipe
from paddock.domain.arena.tensors import Tensor
from paddock.domain.errors import Refused


def recipe(shapes, architecture="LlamaForCausalLM"):
    return choose_recipe("a/b", architecture, {name: Tensor("BF16", shape) for name, shape in shapes.items()})


@pytest.mark.parametrize(("width", "group_size"), [(4096, 128), (576, 64), (96, 32)])
def test_the_group_is_the_largest_that_divides_every_width(width, group_size):
    shapes = {"layers.0.up_proj.weight": (1536, width), "layers.0.down_proj.weight": (width, 1536)}
    assert recipe(shapes).group_size == group_size


def test_embeddings_heads_and_routers_keep_their_precision():
    kept = ("lm_head", "model.embed_tokens", "model.layers.0.mlp.gate", "score")
    packed = ("model.layers.0.mlp.gate_proj", "model.layers.0.mlp.experts.3.w1")
    assert recipe({f"{module}.weight": (8, 128) for module in kept + packed}).ignore == kept


@pytest.mark.parametrize(
    ("shapes", "architecture", "cause"),
    [
        ({"layers.0.up.weight": (64, 100)}, "LlamaForCausalLM", "width of 100"),
        ({"embed_tokens.weight": (64, 128)}, "LlamaForCausalLM", "no linear layers"),
        ({"h.0.attn.c_attn.weight": (128, 384)}, "GPT2LMHeadModel", "transposed"),
        ({"layers.0.mlp.experts.down_proj": (4, 128, 128)}, "GptOssForCausalLM", "fused"),
    ],
)
def test_a_model_that_cannot_be_packed_is_refused_with_the_cause(shapes, architecture, cause):
    with pytest.raises(Refused, match=cause):
        recipe(shapes, architecture)
