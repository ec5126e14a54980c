import pytest

from paddock.domain.arena.checkpoint import Checkpoint, cpu_cannot_serve, digest_of

PLAIN = Checkpoint(
    repo="a/b",
    revision="0" * 40,
    digest="0" * 64,
    files={},
    size_bytes=0,
    architecture="LlamaForCausalLM",
    kind="generate",
    num_parameters=1,
    max_positions=None,
    kv_bytes_per_token=0,
    labels=(),
    quantization=None,
    has_chat_template=False,
    special_tokens=(),
)


def test_the_digest_follows_names_and_contents_but_not_their_order():
    digest = digest_of({"a": "1", "b": "2"})
    assert digest == digest_of({"b": "2", "a": "1"})
    assert digest not in (digest_of({"a": "2", "b": "1"}), digest_of({"a": "1", "c": "2"}))


def test_the_cpu_serves_unquantised_and_w4a8_weights():
    assert cpu_cannot_serve(PLAIN) is None
    assert cpu_cannot_serve(None) is cpu_cannot_serve("w4a8") is None


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ("w4a16", "AVX-512"),
        ("W4A16", "AVX-512"),
        ("gptq", "AVX-512"),
        ("awq", "AVX-512"),
        ("w8a8", "oneDNN"),
        ("fp8", "FP8 kernels"),
        ("bitsandbytes", "unquantised weights only"),
    ],
)
def test_the_cpu_says_why_it_cannot_serve_a_quantisation(scheme, cause):
    reason = cpu_cannot_serve(scheme)
    assert scheme in reason
    assert cause in reason
    assert cpu_cannot_serve(PLAIN.model_copy(update={"quantization": scheme})) == reason
