"""What models' chat templates and tokenizers demand of a prompt, and how it is met without losing a word."""

from collections.abc import Mapping, Sequence

Messages = Sequence[Mapping[str, str]]

LEFT_OUT = "..."
_SILENT_USER = {"role": "user", "content": LEFT_OUT}


def message_forms(messages: Messages, *, answered: bool) -> list[Messages]:
    """The messages, and then their forms for templates that have no system role, or want the user first or last."""
    forms = [list(messages)]
    for change in (_without_system, _user_first) if answered else (_without_system, _user_first, _user_last):
        for form in [change(form) for form in forms]:
            if form not in forms:
                forms.append(form)
    return [form for form in forms if form]


def framed_once(bare: Sequence[int], framed: Sequence[int]) -> tuple[int, ...]:
    """A text's tokens with those that its tokenizer puts round them, less any that the text has there itself."""
    bare, framed = tuple(bare), tuple(framed)
    starts = (at for at in range(len(framed) - len(bare), -1, -1) if framed[at : at + len(bare)] == bare)
    if (start := next(starts, None)) is None:
        return framed
    before, after = framed[:start], framed[start + len(bare) :]
    has_start = max(size for size in range(len(before) + 1) if bare[:size] == before[len(before) - size :])
    has_end = max(size for size in range(len(after) + 1) if bare[len(bare) - size :] == after[:size])
    return (*before[: len(before) - has_start], *bare, *after[has_end:])


def _without_system(messages: Messages) -> list[Mapping[str, str]]:
    if not messages or messages[0]["role"] != "system":
        return list(messages)
    opening = 2 if len(messages) > 1 and messages[1]["role"] == "user" else 1
    return [{"role": "user", "content": "\n\n".join(m["content"] for m in messages[:opening])}, *messages[opening:]]


def _user_first(messages: Messages) -> list[Mapping[str, str]]:
    at = 1 if messages and messages[0]["role"] == "system" else 0
    if len(messages) > at and messages[at]["role"] == "user":
        return list(messages)
    return [*messages[:at], _SILENT_USER, *messages[at:]]


def _user_last(messages: Messages) -> list[Mapping[str, str]]:
    return [*messages, _SILENT_USER] if messages and messages[-1]["role"] == "assistant" else list(messages)
