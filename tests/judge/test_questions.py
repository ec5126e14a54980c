"""The referee here renders chats by code, and its model has no tokenizer file. Its tokens are characters."""

from types import SimpleNamespace

import pytest

from paddock.adapters.servers import USUAL
from paddock.domain.workload import Pooled
from paddock.judge.measuring import questions
from paddock.judge.rules import Rules


def referee(before_a_begun_reply):
    def post(route, body, *_):
        if route == "/tokenize":
            first, *begun = (message["content"] for message in body["messages"])
            return {"tokens": [*map(ord, f"{first}>" + "".join(before_a_begun_reply + each for each in begun))]}
        return {"choices": [{"index": 0, "token_ids": [*map(ord, "Sure")], "finish_reason": "length"}]}

    server = SimpleNamespace(chat_to_tokenize=USUAL.chat_to_tokenize, detokenize=lambda _, t: "".join(map(chr, t)))
    return SimpleNamespace(post=post, server=server, request_timeout_s=1)


@pytest.mark.parametrize(("added", "messages"), [("", 2), ("<think></think>", 0)])
def test_a_chat_is_rendered_by_the_engine_and_an_opening_never_closes_its_thinking(added, messages):
    writer = questions.RefereedWriter(Rules(), None, referee(added), False, False)
    question = writer._question(
        Pooled(line=1, number=0, prompt_length=1, messages=[{"role": "user", "content": "Hi"}]), "seed"
    )
    assert "".join(map(chr, question.prompt_tokens)).endswith("Hi>Sure")
    assert len(question.messages) == messages
