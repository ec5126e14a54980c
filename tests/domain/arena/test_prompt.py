import re
from itertools import pairwise
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddock.domain.arena.conversation import ChatRequest, Turn
from paddock.domain.arena.prompt import chat_messages, defused, format_prompt
from paddock.domain.arena.submission import Formatter
from paddock.domain.errors import Refused

examples = settings(max_examples=150, deadline=None, database=None, derandomize=True)


def chat(*messages, first="You", **fields):
    senders = ("You", "Bot") if first == "You" else ("Bot", "You")
    return ChatRequest(chat_history=[Turn(sender=senders[n % 2], message=m) for n, m in enumerate(messages)], **fields)


def tagged(by_message=True):
    return Formatter(
        memory_template="M[{memory}]",
        prompt_template="P[{prompt}]",
        user_template="U[{message}]",
        bot_template="B[{message}]",
        response_template="R",
        truncate_by_message=by_message,
    )


def tokens(text):
    """Like a real tokenizer, it can make more tokens of less text."""
    return len(re.findall(r"abab|.", text, re.DOTALL))


def chat_tokens(messages):
    return 1 + sum(3 + tokens(message["content"]) for message in messages)


def said(messages):
    return [f"{message['role']}:{message['content']}" for message in messages]


def test_a_chat_that_fits_is_whole_and_counted_once():
    count = Mock(side_effect=len)
    assert format_prompt(chat("hi", "yo", memory="m"), Formatter(), 99, count) == "m\nYou: hi\nBot: yo\nBot:"
    assert count.call_count == 1


def test_a_template_s_own_words_stay_when_the_memory_is_empty():
    assert format_prompt(chat(), Formatter(memory_template="Be kind. {memory}"), 99, len) == "Be kind. Bot:"


@pytest.mark.parametrize(
    ("limit", "by_message", "text"),
    [
        (35, True, "M[memo]P[plot]B[two]U[three]R"),
        (34, False, "M[memo]P[plot]U[ne]B[two]U[three]R"),
        (32, False, "M[memo]P[plot]B[two]U[three]R"),
        (28, True, "M[memo]P[plot]U[three]R"),
        (22, True, "M[memo]P[plot]U[hree]R"),
        (18, True, "M[memo]P[pl]U[ee]R"),
        (14, True, "M[mem]P[]U[e]R"),
        (10, True, "M[]P[]U[]R"),
    ],
)
def test_old_history_goes_first_then_the_prompt_then_the_memory(limit, by_message, text):
    request = chat("a one", "two", "three", memory="memo", prompt="plot")
    assert format_prompt(request, tagged(by_message), limit, len) == text


def test_a_huge_memory_leaves_a_short_message_whole():
    assert format_prompt(chat("hello", memory="m" * 999), tagged(), 100, len) == f"M[{'m' * 85}]P[]U[hello]R"


def test_templates_that_alone_are_over_the_limit_are_refused():
    with pytest.raises(Refused, match="alone take 10 tokens, and max_input_tokens is 9"):
        format_prompt(chat("hi"), tagged(), 9, len)


def test_a_long_chat_takes_few_counts():
    count = Mock(side_effect=len)
    format_prompt(chat(*["x" * 200] * 2000), tagged(by_message=False), 1024, count)
    assert count.call_count <= 20


def test_braces_in_users_text_stay_text():
    text = "{memory} {{x}} {0.__class__} {% raw %} \\1 {"
    request = chat(text, memory=text, user_name="{message}")
    assert format_prompt(request, Formatter(), 999, len) == f"{text}\n{{message}}: {text}\nBot:"
    assert said(chat_messages(request, True, 999, chat_tokens)) == [f"system:{text}", f"user:{text}"]


def test_a_chat_template_gets_one_system_message_and_roles_that_alternate():
    history = [Turn(sender=sender, message=sender) for sender in ("You", "Guest", "Bot", "assistant")]
    messages = chat_messages(ChatRequest(memory="m", prompt="p", chat_history=history), True, 99, chat_tokens)
    assert said(messages) == ["system:m\n\np", "user:You\n\nGuest", "assistant:Bot\n\nassistant"]


@pytest.mark.parametrize(
    ("request_", "kept"),
    [
        (chat("x" * 50, "b", "c"), ["user:c"]),
        (chat("x" * 50, "y" * 50, "b", "c", first="Bot"), ["assistant:b", "user:c"]),
        (chat("x" * 50, "b"), ["user:...", "assistant:b"]),
    ],
)
def test_a_cut_history_starts_with_the_assistant_only_if_the_whole_one_did(request_, kept):
    assert said(chat_messages(request_, True, 20, chat_tokens)) == kept


def test_a_template_with_a_long_default_system_message_still_fits():
    def count(messages):
        return chat_tokens(messages) + (0 if messages[0]["role"] == "system" else 50)

    assert said(chat_messages(chat("hi", memory="m" * 99), True, 20, count)) == ["system:" + "m" * 11, "user:hi"]


texts = st.lists(st.sampled_from(["abab", "a", "b", " ", "{", "🐎"]), max_size=25).map("".join)


@given(st.lists(texts, max_size=6), texts, texts, st.booleans(), st.integers(14, 90))
@examples
def test_the_input_never_exceeds_the_limit(history, memory, prompt, by_message, limit):
    request = chat(*history, memory=memory, prompt=prompt)
    text = format_prompt(request, tagged(by_message), limit, tokens)
    assert tokens(text) <= limit
    assert text.endswith(f"{history[-1][-1:]}]R" if history else "]R")

    messages = chat_messages(request, by_message, limit, chat_tokens)
    roles = [message["role"] for message in messages if message["role"] != "system"]
    assert chat_tokens(messages) <= limit
    assert all(one != other for one, other in pairwise(["assistant", *roles]))


@given(st.lists(st.sampled_from(["<s>", "<", "s", ">", "<s>s", "§", "\n"])).map("".join))
@examples
def test_no_special_token_survives_in_any_field(text):
    special = ["<s>", "s>s", "ss", "<s>s", "§", ""]
    request = defused(chat(text, memory=text, prompt=text, bot_name="<s>", user_name="ss"), special)
    prompt = format_prompt(request, Formatter(), 10_000, len)
    assert not any(token in prompt for token in special if token)
    assert request.last_message.replace("\u2060", "") == text.replace("§", "\ufffd")


def test_defusing_keeps_whose_turn_is_whose():
    request = ChatRequest(chat_history=[Turn(sender=sender, message="") for sender in ("assistant", "You")])
    safe = defused(request, ["assistant", "Bot"])
    assert [safe.is_bot(turn) for turn in safe.chat_history] == [True, False]
