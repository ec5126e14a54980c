import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from paddock.domain.arena.naming import model_size, service_name, submission_id, submission_stem

LONG = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("repo", "name"), [("Owner/My_Model.2", "owner-my-model-2_v3"), ("~/models/Tiny/", "tiny_v3"), ("/", "model_v3")]
)
def test_a_short_name_needs_no_number(repo, name):
    assert submission_id(submission_stem(repo), 3) == name


def test_a_long_name_is_cut_to_fit_and_keeps_a_number_of_its_own():
    assert submission_id(submission_stem(LONG), 1) == "huggingfacetb-smollm2-1_77351_v1"
    assert submission_id(submission_stem(LONG), 10) == "huggingfacetb-smollm2-_77351_v10"
    assert submission_stem(LONG + "-2") != submission_stem(LONG)


@given(st.text())
@example("01-ai/Yi")
@example("a" * 53 + "-b" * 20)
@settings(deadline=None, database=None, derandomize=True)
def test_a_service_name_is_always_valid_in_kubernetes(text):
    for name in (text, submission_id(submission_stem(text), 12)):
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", service_name(name))


def test_versions_never_share_a_service():
    stems = (submission_stem(LONG), "x" * 70)
    assert len({service_name(submission_id(stem, version)) for stem in stems for version in range(1, 201)}) == 400


@pytest.mark.parametrize(
    ("parameters", "size"),
    [(134_515_008, "135M"), (1_711_376_384, "1.7B"), (999_700_000, "1B"), (9_970_000_000, "10B"), (1e12, "1T")],
)
def test_a_size_reads_as_models_are_named(parameters, size):
    assert model_size(parameters) == size
