import logging

import pytest

from paddock.domain.errors import Refused
from paddock.services.arena.arenas import BUNDLED_PROMPTS
from paddock.services.traffic import read_prompts

LINES = """{"prompt": "café\u2028au lait"}

{"question_id": 81, "turns": ["first", "second"]}
{"Prompt": "first"}
{"messages": [{"role": "system", "content": "s"}, {"role": "User", "content": "u"}, {"role": "assistant", "content": "a"}]}
"""  # noqa: E501


@pytest.fixture
def read_workload(tmp_path):
    def read(data, name):
        (tmp_path / name).write_bytes(data)
        return read_prompts(tmp_path / name)

    return read


def test_an_arenas_prompts_may_be_any_table(read_workload):
    assert [each.text for each in read_workload(b"id;Prompt\r\n1;a, b\r\n2;c\r\n", "w.csv").prompts] == ["a, b", "c"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_form_gives_what_the_user_asks_and_a_repeat_is_dropped(encoding, read_workload):
    pool = read_workload(LINES.replace("\n", "\r\n").encode(encoding), "w")
    assert {prompt.line: [(m.role, m.content) for m in prompt.messages] for prompt in pool.prompts} == {
        1: [("user", "café\u2028au lait")],
        3: [("user", "first")],
        5: [("system", "s"), ("user", "u")],
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Hello", "is not JSON"),
        ('{"text": "a"}', "found text. Use prompt, messages or turns"),
        ('{"input_length": 5}', "An arena cannot use token ids"),
        ('{"prompt": 3}', "must be text"),
        ('{"prompt": "\\ud800"}', "is not JSON"),
        ('{"turns": "abc"}', "must be a list"),
        ('{"messages": [{"role": "bot", "content": "a"}]}', 'a role is "bot"'),
        ('{"messages": [{"role": "system", "content": "a"}]}', "no message from the user"),
        pytest.param("[" * 100_000, "is not JSON", id="deep"),
    ],
)
def test_a_wrong_line_is_named(line, cause, read_workload):
    with pytest.raises(Refused, match=f"w.jsonl line 2.*{cause}"):
        read_workload(f'{{"prompt": "a"}}\n{line}'.encode(), "w.jsonl")


def test_a_pool_is_the_same_whatever_else_its_rows_ask_for_and_says_what_it_leaves_out(monkeypatch, read_workload):
    said = []
    monkeypatch.setattr(logging.getLogger("paddock"), "warning", lambda _, sentence: said.append(sentence))
    assert len(read_prompts(BUNDLED_PROMPTS).prompts) == 32 and not said
    rows = [
        '{"prompt": "a", "temperature": 1, "output_length": 7}',
        '{"messages": [{"role": "user", "content": "b"}, {"role": "system", "content": "s"}]}',
        '{"turns": ["c", "d"]}',
        '{"prompt": "a"}',
    ]
    pool = read_workload("\n".join(rows).encode(), "w")
    lost = ['"temperature", "output_length"', "closing system message", "first turn", "repeats"]
    assert len(said) == 4 and all(part in " ".join(said) for part in lost)
    assert pool == read_workload(b'[{"prompt": "a"}, {"prompt": "b"}, {"prompt": "c"}]', "w")


def test_it_names_the_times_conversations_and_fields_of_messages_that_it_leaves_out(monkeypatch, read_workload):
    said = []
    monkeypatch.setattr(logging.getLogger("paddock"), "warning", lambda _, sentence: said.append(sentence))
    read_workload(
        b'{"messages": [{"role": "user", "content": "a", "name": "x"}], "timestamp": 0, "session_id": 0}', "w"
    )
    assert len(said) == 1 and '"timestamp", "conversation_id", "name"' in said[0]
