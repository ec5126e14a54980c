import pytest

from paddock.adapters.weights.architectures import supported_architectures
from paddock.domain.errors import PlatformFault


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("LlamaForCausalLM", "generate"),
        ("MixtralForCausalLM", "generate"),
        ("GPT2LMHeadModel", "generate"),
        ("SmolLM3ForCausalLM", "generate"),
        ("Gemma3ForConditionalGeneration", "generate"),
        ("BertForSequenceClassification", "classify"),
        ("MistralForSequenceClassification", "classify"),
        ("DistilBertForSequenceClassification", None),
        ("T5ForConditionalGeneration", None),
        ("BertForTokenClassification", None),
        ("BertModel", None),
        ("MedusaModel", None),
        ("TransformersForCausalLM", None),
    ],
)
def test_vllms_registry_says_what_can_chat_and_what_can_classify(source, name, kind):
    assert supported_architectures(source).kind(name) == kind


def test_only_encoders_go_without_a_key_value_cache(source):
    encoders = supported_architectures(source).encoders
    assert {"BertForSequenceClassification", "XLMRobertaForSequenceClassification"} <= encoders
    assert not {"GPT2ForSequenceClassification", "LlamaForSequenceClassification"} & encoders


def test_vllms_own_examples_say_which_architectures_need_remote_code(source):
    plain = supported_architectures(source).self_contained
    assert {"Phi3ForCausalLM", "Phi3ForSequenceClassification"} <= plain
    assert "InternLM2ForCausalLM" not in plain


def test_a_source_with_no_registry_is_the_platforms_fault(tmp_path):
    with pytest.raises(PlatformFault, match="list of models"):
        supported_architectures(tmp_path)
