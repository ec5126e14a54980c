import pytest

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.prompt import framed_once, message_forms
from paddock.web.api.openai import Said

ROLES = {"s": "system", "u": "user", "a": "assistant"}
DEMANDS = {
    "no system role": lambda roles: "s" not in roles,
    "the user first": lambda roles: roles.lstrip("s").startswith("u"),
    "the user last": lambda roles: roles.endswith("u"),
    "all of them": lambda roles: roles == "ua" * (len(roles) // 2) + "u",
}


@pytest.mark.parametrize("demand", DEMANDS)
@pytest.mark.parametrize("roles", ["", "s", "a", "au", "sa", "sau", "sua", "aua", "suau"])
def test_every_chat_has_a_form_that_a_strict_template_takes_with_all_its_words(roles, demand):
    messages = [{"role": ROLES[role], "content": str(at)} for at, role in enumerate(roles)]
    forms = message_forms(messages, answered=False)
    taken = next(form for form in forms if DEMANDS[demand]("".join(message["role"][0] for message in form)))
    words = [word for message in taken for word in message["content"].split() if word != "..."]
    assert words == [message["content"] for message in messages]
    assert forms[0] == messages or not messages


def test_a_reply_that_is_to_be_scored_stays_last():
    forms = message_forms([{"role": "assistant", "content": "Hello"}], answered=True)
    assert [[message["role"] for message in form] for form in forms] == [["assistant"], ["user", "assistant"]]


@pytest.mark.parametrize(
    ("before", "text", "after", "tokens"),
    [
        ("<", "ab", "", "<ab"),
        ("<", "<ab", "", "<ab"),
        ("<", "<", "", "<"),
        ("<", "<<a", "", "<<a"),
        ("", "<ab", "", "<ab"),
        ("<", "<a>", ">", "<a>"),
        ("<", "a<b", ">", "<a<b>"),
        ("[<", "[<a", "", "[<a"),
        ("[<", "<a", "", "[<a"),
        ("<", "", ">", "<>"),
    ],
)
def test_a_tokenizer_adds_no_token_that_the_template_has_there(before, text, after, tokens):
    assert bytes(framed_once(text.encode(), (before + text + after).encode())).decode() == tokens


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"content": None}, ""),
        ({}, ""),
        ({"content": []}, ""),
        ({"content": None, "refusal": "No."}, "No."),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, "No."),
    ],
)
def test_a_reply_with_no_content_is_an_empty_message_or_its_refusal(fields, text):
    assert Said(role="assistant", **fields).text == text


def test_null_is_empty_text_in_a_chat_request_too():
    request = ChatRequest(memory=None, prompt=None, chat_history=[{"sender": "Bot", "message": None}])
    assert (request.memory, request.prompt, request.chat_history[0].message) == ("", "", "")
