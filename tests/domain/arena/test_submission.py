import pytest

from paddock.domain.arena.submission import Formatter, ModelSubmission, is_folder
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate


def submission(**fields):
    return validate(ModelSubmission, {"model_repo": "owner/model", **fields}, "m.yaml")


def refusal(**fields):
    with pytest.raises(Refused) as caught:
        submission(**fields)
    return str(caught.value)


@pytest.mark.parametrize("formatter", [{}, {"truncate_by_message": False}, {"memory_template": ""}])
def test_a_stored_submission_reads_back_the_same(formatter):
    given = submission(formatter=formatter, quantization="W4A16", generation_params={"stopping_words": ["\n"]})
    assert ModelSubmission.model_validate(given.model_dump(mode="json")) == given


def test_the_chat_template_is_used_only_when_no_template_is_given():
    assert Formatter(truncate_by_message=False, bot_template=None).uses_chat_template
    some = Formatter(memory_template="")
    assert not some.uses_chat_template
    assert (some.memory_template, some.user_template) == ("", "{user_name}: {message}\n")


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("temperature", [0, 2], [-0.1, 2.1, "nan", True]),
        ("top_p", [0.01, 1], [0, 1.1]),
        ("min_p", [0, 1], [-0.1, 1.1]),
        ("top_k", [-1, 0], [-2, 1.5, 2**64]),
        ("presence_penalty", [-2, 2], [-2.1, 2.1]),
        ("frequency_penalty", [-2, 2], [-2.1, 2.1]),
        ("stopping_words", [["a"] * 16, "a"], [["a"] * 17, [""], ["a" * 101], ["\ud83d"], 3]),
        ("max_input_tokens", [1, 131_072], [0, 131_073]),
        ("best_of", [1, 32], [0, 33, True]),
        ("max_output_tokens", [1, 4096], [0, 4097]),
    ],
)
def test_a_value_out_of_range_is_refused_by_name(name, good, bad):
    for value in good:
        submission(generation_params={name: value})
    for value in bad:
        assert f"generation_params.{name}" in refusal(generation_params={name: value})


def test_best_of_needs_sampling_as_vllm_does():
    assert "set best_of to 1" in refusal(generation_params={"temperature": 0, "best_of": 4})


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ("{botname}", "Did you mean {bot_name}?"),
        ("{ Message }", "Did you mean {message}?"),
        ("{message.__class__}", "Did you mean {message}?"),
        ("{message[0]}", "Did you mean {message}?"),
        ("{message!r}", "Did you mean {message}?"),
        ("{message:>999999999}", "Did you mean {message}?"),
        ("{message:}", "Did you mean {message}?"),
        ("{message:{bot_name}}", "no partner"),
        ("{message\n", "Did you mean {message}?"),
        ("message}", "write {{ or }}"),
        ("{}", "Use {message}, {bot_name}, {user_name}."),
        ("{prompt}", "{prompt} is not a placeholder here"),
        ("{message}" * 4, "at most 3 times"),
    ],
)
def test_a_bad_placeholder_is_refused_with_the_near_one(template, advice):
    assert advice in refusal(formatter={"bot_template": template})


def test_doubled_braces_are_text():
    assert Formatter(bot_template="{{x}} {{{message}}}").fill("bot_template", message="hi") == "{x} {hi}"


@pytest.mark.parametrize(("given", "read"), [("W4a16", "w4a16"), ("None", None), (None, None)])
def test_quantization_is_read_in_any_letter_case(given, read):
    assert submission(quantization=given).quantization == read


@pytest.mark.parametrize("field", ["model_repo", "reward_model"])
def test_a_repo_is_a_hub_name_or_a_folder(field):
    for repo in ("distilgpt2", "01-ai/Yi-1.5_x"):
        assert not is_folder(getattr(submission(**{field: repo}), field))
    for repo in ("/m", "./my model", "../m", "~/m"):
        assert is_folder(getattr(submission(**{field: repo}), field))
    for repo in ("", "a/b/c", "a/..", "a b", "https://hub.example/a/b", "a--b", "/m\0", "\u00e9/m"):
        assert "owner/model" in refusal(**{field: repo})


def test_a_name_may_hold_emoji_and_no_terminal_escapes():
    assert submission(model_name=" Cafe\u0301\xa0👨\u200d🔧").model_name == "Caf\u00e9 👨\u200d🔧"
    assert "printable" in refusal(model_name="\x1b[32m")


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"generation_params": {"temprature": None}}, "Did you mean temperature?"),
        ({"temperature": 1}, "Move temperature under generation_params"),
        ({"formatter": "chatml"}, "Give a section with any of memory_template"),
        ({"model_repo": None}, "model_repo is missing"),
        ({"revision": "a/../b"}, "branch or tag"),
        ({"quantization": "fp8"}, "Use w4a16 or none"),
    ],
)
def test_a_mistake_comes_with_the_way_out(fields, advice):
    assert advice in refusal(**fields)
