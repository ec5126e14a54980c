"""A conversation as an engine's tokens, cut to `limit`. A model's chat template runs only in its sandbox."""

from paddock.adapters.engines.engine import Engine
from paddock.adapters.vllm import control
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.prompt import chat_messages, format_prompt
from paddock.domain.arena.submission import Formatter


def formatted(engine: Engine, request: ChatRequest, formatter: Formatter, limit: int) -> tuple[str, control.Tokens]:
    text = format_prompt(request, formatter, limit, lambda text: len(control.tokenize_text(engine, text)))
    return text, control.tokenize_text(engine, text)


def chat_tokens(
    engine: Engine, request: ChatRequest, by_message: bool, limit: int, *, answered: bool = False
) -> control.Tokens:
    def tokens(messages: control.Messages) -> control.Tokens:
        try:
            return control.tokenize_chat(engine, messages, answered=answered)
        except control.RequestFailed:
            if len(messages) < 2 or (messages[0]["role"], messages[1]["role"]) != ("system", "user"):
                raise
        # Some templates have no system role, and then the user's first message carries the memory.
        opening = {"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}
        return control.tokenize_chat(engine, [opening, *messages[2:]], answered=answered)

    return tokens(chat_messages(request, by_message, limit, lambda messages: len(tokens(messages))))
