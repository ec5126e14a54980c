import pytest

from paddock.adapters.images.documents import parse_reference
from paddock.domain.errors import Refused

DIGEST = f"sha256:{'a' * 64}"


@pytest.mark.parametrize(
    ("text", "host", "name"),
    [
        ("vllm/vllm-openai", "docker.io", "vllm/vllm-openai"),
        ("vllm/vllm-openai:v0.31.0", "docker.io", "vllm/vllm-openai"),
        ("debian:12", "docker.io", "library/debian"),
        ("index.docker.io/debian", "docker.io", "library/debian"),
        ("host:5000/mirror/vllm-openai", "host:5000", "mirror/vllm-openai"),
        ("localhost/vllm", "localhost", "vllm"),
    ],
)
def test_a_reference_is_read_by_dockers_rules(text, host, name):
    assert parse_reference(f"{text}@{DIGEST}") == (host, name, DIGEST)


@pytest.mark.parametrize(
    "text",
    ["", "vllm/vllm-openai:latest", "vllm@sha256:abc", f"a/../b@{DIGEST}", f"https://a.b/c@{DIGEST}", f"a/B@{DIGEST}"],
)
def test_a_reference_without_a_digest_or_a_valid_name_is_refused(text):
    with pytest.raises(Refused, match="NAME@sha256"):
        parse_reference(text)
