import pytest

from paddock.domain.arena.conversation import MAX_CHARACTERS, MAX_TURNS, ChatRequest, Turn, from_messages
from paddock.domain.errors import Refused
from paddock.domain.workload import Message


def messages(*pairs):
    return [Message(role=role, content=content) for role, content in pairs]


@pytest.mark.parametrize(
    ("sender", "user_name", "is_bot"),
    [("Ann", "You", True), ("ann", "You", False), ("bot", "You", True), ("assistant", "assistant", False)],
)
def test_a_turn_is_the_bot_s_by_its_name_or_its_role(sender, user_name, is_bot):
    assert ChatRequest(bot_name="Ann", user_name=user_name).is_bot(Turn(sender=sender, message="")) == is_bot


def test_openai_s_system_messages_become_the_memory():
    request = from_messages(messages(("system", "a"), ("user", "hi"), ("system", "b"), ("assistant", "hello")))
    assert request.memory == "a\n\nb"
    assert [(turn.sender, turn.message) for turn in request.chat_history] == [("You", "hi"), ("Bot", "hello")]
    assert (request.last_message, ChatRequest().last_message) == ("hi", "")


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([("tool", "x")], 'role is "tool"'),
        ([("user", "x" * (MAX_CHARACTERS + 1))], "characters. Send less of it.$"),
        ([("user", "x")] * (MAX_TURNS + 1), "Leave out the oldest.$"),
        ([("user", "\ud83d")], "unicode"),
    ],
)
def test_a_chat_that_cannot_be_answered_is_refused(pairs, cause):
    with pytest.raises(Refused, match=cause):
        from_messages(messages(*pairs))


def test_the_bot_and_the_user_need_different_names():
    with pytest.raises(ValueError, match="cannot be told apart"):
        ChatRequest(bot_name="You")
