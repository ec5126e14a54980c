import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddock.domain.arena.tensors import Packing, Tensor, count_parameters, read_header
from paddock.domain.errors import Refused

ROWS, COLUMNS = 96, 256
ENTRY = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}


def file_of(header, data_bytes):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data_bytes)


def read(data):
    return read_header(data, len(data), "model.safetensors")


def floats(*shape):
    return Tensor("BF16", shape)


def words(*shape):
    return Tensor("I32", shape)


def octets(*shape):
    return Tensor("U8", shape)


def test_a_header_gives_each_tensors_type_and_shape():
    scalar, empty = {**ENTRY, "shape": [], "data_offsets": [24, 28]}, {**ENTRY, "shape": [0], "data_offsets": [24, 24]}
    header = {"__metadata__": {"format": "pt"}, "scalar": scalar, "empty": empty, "matrix": ENTRY}
    assert read(file_of(header, 28)) == {
        "matrix": Tensor("F32", (2, 3)),
        "scalar": Tensor("F32", ()),
        "empty": Tensor("F32", (0,)),
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "truncated"),
        (file_of({"a": ENTRY}, 24)[:20], "truncated within its header"),
        (file_of({"a": ENTRY}, 23), "truncated"),
        (file_of({"a": ENTRY}, 25), "too long"),
        (b"PK\x03\x04\x14\x00\x08\x08 a zip file", "does not start like"),
        (b"version 1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (file_of(b"{]", 0), "not a JSON object"),
        (file_of(b"[" * 100_000, 0), "not a JSON object"),
        (file_of({"a": {**ENTRY, "dtype": "F31"}}, 24), "entry of a"),
        (file_of({"a": {**ENTRY, "shape": [-2, -3]}}, 24), "entry of a"),
        (file_of({"a": {**ENTRY, "shape": [1]}}, 24), "offsets of a"),
        (file_of({"a": ENTRY, "b": ENTRY}, 24), "offsets of b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_cause(data, cause):
    with pytest.raises(Refused, match=cause):
        read(data)


@given(st.integers(0, 70), st.integers(0, 255))
def test_any_changed_byte_is_read_or_refused(position, value):
    data = bytearray(file_of({"a": ENTRY}, 24))
    data[position] = value
    try:
        assert [tensor.elements for tensor in read(bytes(data)).values()] == [6]
    except Refused as error:
        assert "model.safetensors" in str(error)


def test_a_tied_matrix_counts_once_however_often_it_is_stored():
    once = {"model.embed_tokens.weight": floats(100, 8)}
    twice = {**once, "lm_head.weight": floats(100, 8)}
    assert count_parameters(once, tied=True) == count_parameters(twice, tied=True) == 800
    assert count_parameters({"lm_head.weight": floats(100, 8)}, tied=True) == 800
    assert count_parameters(twice, tied=False) == 1600


def test_every_expert_counts_whether_fused_or_apart():
    router = {"mlp.gate.weight": floats(4, 8)}
    apart = {f"mlp.experts.{number}.up_proj.weight": floats(16, 8) for number in range(4)}
    fused = {"mlp.experts.up_proj": floats(4, 16, 8)}
    assert count_parameters(router | apart, tied=False) == count_parameters(router | fused, tied=False) == 544


def test_buffers_are_not_parameters_but_real_biases_are():
    tensors = {
        "h.0.attn.bias": floats(1, 1, 64, 64),
        "h.0.attn.masked_bias": floats(),
        "embeddings.position_ids": Tensor("I64", (1, 512)),
        "rotary_emb.inv_freq": floats(32),
        "h.0.attn.c_attn.bias": floats(24),
    }
    assert count_parameters(tensors, tied=False) == 24


PACKED = {
    "compressed-tensors": (
        Packing(4, 64),
        {
            "weight_packed": words(ROWS, COLUMNS // 8),
            "weight_scale": floats(ROWS, 4),
            "weight_zero_point": words(ROWS // 8, 4),
            "weight_shape": Tensor("I64", (2,)),
            "weight_g_idx": words(COLUMNS),
        },
    ),
    "8 bits by channel": (Packing(8), {"weight_packed": words(ROWS, COLUMNS // 4), "weight_scale": floats(ROWS, 1)}),
    "3 bits, padded": (Packing(3, 128), {"weight_packed": words(ROWS, 26), "weight_scale": floats(ROWS, 2)}),
    "gptq": (
        Packing(4, 128),
        {
            "qweight": words(COLUMNS // 8, ROWS),
            "qzeros": words(2, ROWS // 8),
            "scales": floats(2, ROWS),
            "g_idx": words(COLUMNS),
        },
    ),
    "gptq, one layer wider": (
        Packing(4, 128),
        {"qweight": words(COLUMNS // 4, ROWS), "scales": floats(2, ROWS), "g_idx": words(COLUMNS)},
    ),
    "awq": (
        Packing(4, 128),
        {"qweight": words(COLUMNS, ROWS // 8), "qzeros": words(2, ROWS // 8), "scales": floats(2, ROWS)},
    ),
    "bitsandbytes": (
        Packing(4),
        {
            "weight": octets(ROWS * COLUMNS // 2, 1),
            "weight.absmax": octets(384),
            "weight.quant_map": floats(16),
            "weight.nested_absmax": floats(2),
            "weight.nested_quant_map": floats(256),
            "weight.quant_state.bitsandbytes__nf4": octets(170),
        },
    ),
    "bitsandbytes stored as floats": (
        Packing(4),
        {"weight": floats(ROWS * COLUMNS // 4, 1), "weight.absmax": floats(384)},
    ),
    "mxfp4": (
        Packing(4),
        {"down_proj_blocks": octets(2, ROWS // 2, COLUMNS // 32, 16), "down_proj_scales": octets(2, ROWS // 2, 8)},
    ),
    "nvfp4": (
        Packing(4, 16),
        {
            "weight_packed": octets(ROWS, COLUMNS // 2),
            "weight_scale": Tensor("F8_E4M3", (ROWS, 16)),
            "weight_global_scale": floats(1),
            "input_global_scale": floats(1),
        },
    ),
    "fp8": (
        Packing(8),
        {"weight": Tensor("F8_E4M3", (ROWS, COLUMNS)), "weight_scale_inv": floats(1, 2), "input_scale": floats()},
    ),
}


@pytest.mark.parametrize("form", PACKED)
def test_packed_weights_count_as_the_matrix_they_stand_for(form):
    packing, parts = PACKED[form]
    tensors = {f"layers.0.mlp.{name}": tensor for name, tensor in parts.items()} | {"norm.weight": floats(COLUMNS)}
    assert count_parameters(tensors, tied=False, packings=(packing,)) == ROWS * COLUMNS + COLUMNS


def test_layers_of_different_widths_are_each_unpacked_by_their_own():
    tensors = {
        "a.weight_packed": words(ROWS, COLUMNS // 8),
        "a.weight_scale": floats(ROWS, 2),
        "b.weight_packed": words(ROWS, COLUMNS // 4),
        "b.weight_scale": floats(ROWS, 2),
    }
    assert count_parameters(tensors, tied=False, packings=(Packing(4, 128), Packing(8, 128))) == 2 * ROWS * COLUMNS
