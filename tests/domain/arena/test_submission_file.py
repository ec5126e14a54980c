import json

import pytest

from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.arena.submission_file import read_submission
from paddock.domain.errors import Refused

REPO = "model_repo: owner/model\n"
WORDS = REPO + "generation_params:\n  stopping_words:\n"
FIELDS = {"model_repo": "owner/model", "model_name": "Café 🐎", "generation_params": {"min_p": 0.01}}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 50}]\n" for n in range(6))


def read(text, source="m.yaml"):
    return read_submission(text.encode(), source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        f"---\n{REPO}model_name: Café 🐎\ngeneration_params:\n  min_p: 1e-2 # low\n---\n",
        "{model_repo: owner/model, model_name: Café 🐎, generation_params: {min_p: .01}}",
        json.dumps(FIELDS, indent="\t"),
    ],
)
def test_yaml_and_json_read_alike_however_they_were_saved(text, encoding):
    assert read_submission(text.replace("\n", "\r\n").encode(encoding), "m.yaml") == ModelSubmission(**FIELDS)


@pytest.mark.parametrize("text", ["007", "1234567", "1e5", "1.10", "no", "2025-01-02", "0x1F", "1_0"])
def test_text_stays_as_it_was_typed(text):
    given = read(f"{WORDS}    - {text}\nmodel_name: {text}\nrevision: {text}\n")
    assert (given.model_name, given.revision, *given.generation_params.stopping_words) == (text, text, text)


def test_a_json_number_in_a_text_field_keeps_its_spelling():
    assert read('{"model_repo": "m", "revision": 1e5}', "m.json").revision == "1e5"


def test_yaml_s_own_words_can_be_stopping_words():
    words = read(WORDS + '    [~, null, =, <<, "\\n", "\\\\n"]').generation_params.stopping_words
    assert words == ("~", "null", "=", "<<", "\n", "\\n")


def test_an_empty_section_or_null_means_the_default():
    text = f"{REPO}revision: null\ngeneration_params:\nformatter:\n  bot_template: # later\n  truncate_by_message: ~\n"
    assert read(text) == ModelSubmission(model_repo="owner/model")


def test_an_alias_and_a_block_of_text_work():
    text = f"{REPO}formatter:\n  bot_template: &t |\n    # {{message}}\n  user_template: *t\n  truncate_by_message: no"
    formatter = read(text).formatter
    assert (formatter.user_template, formatter.truncate_by_message) == ("# {message}\n", False)


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("m.yaml", "", "has no fields"),
        ("m.yaml", "owner/model", "has no fields"),
        ("m.yaml", REPO + REPO, "line 2: model_repo is given twice"),
        ("m.yaml", f"{REPO}---\n{REPO}", "line 3: a second document"),
        ("m.yaml", BOMB, "counting aliases"),
        ("m.yaml", "a: &a [*a]", "nested too deeply"),
        ("m.yaml", "- " * 5000, "nested too deeply"),
        ("m.yaml", "#" * 300_000, "is over 256,000 bytes"),
        ("m.yaml", "model_repo: !!python/name:builtins.len", "line 1: the tag .* is not allowed"),
        ("m.yaml", REPO + "\x07", "line 2: there is a control character"),
        ("m.yaml", REPO + 'model_name: "\\UFFFFFFFF"', "out of range"),
        ("m.yaml", REPO + 'model_name: "open\n\n', "from line 2"),
        ("m.yaml", REPO + '"\\e[2J": 1', r"\\x1b\[2J is unknown"),
        ("m.yaml", WORDS + "    - You:", "line 4: stopping_words was read as a section.*double quotes"),
        ("m.yaml", WORDS + "    - ####", "line 4: an item of stopping_words is empty.*double quotes"),
        ("m.yaml", WORDS + "    - '\\n'", "line 4: .* is a new line only in double quotes"),
        ("m.yaml", REPO + "formatter:\n  bot_template: {message}", "line 3: bot_template was read as a section"),
        ("m.yaml", REPO + "formatter:\n  bot_template: {bot_name}: {message}", "line 3: not valid YAML.*double quotes"),
        ("m.yaml", REPO + "formatter:\n  bot_template: ### {message}", "line 3: # starts a comment"),
        ("m.json", '{"model_repo": "a", "model_repo": "b"}', "model_repo is given twice"),
        ("m.json", '{"model_repo": "a",\n}', "line 2: not valid JSON"),
        ("m.json", '// mine\n{"model_repo": "a"}', "line 1: not valid JSON.*no comments"),
        ("m.json", '{"a":' * 20 + "1" + "}" * 20, "nested too deeply"),
        ("m.json", '{"a":' * 40_000, "nested too deeply"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(source, text, message):
    with pytest.raises(Refused, match=f"^{source}.*{message}"):
        read(text, source)
