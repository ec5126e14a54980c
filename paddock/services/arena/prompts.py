"""A conversation as an engine's tokens, cut to `limit`. A model's chat template runs only in its sandbox."""

from functools import cache

from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine, RequestFailed
from paddock.adapters.engines.server import Tokens
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.prompt import chat_messages, format_prompt, framed_once, message_forms
from paddock.domain.arena.submission import Formatter


def formatted(engine: Engine, request: ChatRequest, formatter: Formatter, limit: int) -> tuple[str, Tokens]:
    @cache
    def tokens(text: str) -> Tokens:
        return framed_once(control.tokenize_text(engine, text, special=False), control.tokenize_text(engine, text))

    text = format_prompt(request, formatter, limit, lambda text: len(tokens(text)))
    return text, tokens(text)


def chat_tokens(
    engine: Engine, request: ChatRequest, by_message: bool, limit: int, *, answered: bool = False
) -> Tokens:
    def tokens(messages: control.Messages) -> Tokens:
        return templated(engine, messages, answered=answered)

    return tokens(chat_messages(request, by_message, limit, lambda messages: len(tokens(messages))))


def templated(engine: Engine, messages: control.Messages, *, answered: bool = False) -> Tokens:
    """The tokens of the first form of the messages that the model's chat template takes."""
    failures = []
    for form in message_forms(messages, answered=answered):
        try:
            return control.tokenize_chat(engine, form, answered=answered)
        except RequestFailed as failure:
            failures.append(failure)
    raise failures[0]
