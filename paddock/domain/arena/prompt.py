"""A conversation as a model's input, cut to a number of tokens.

Only users' text is ever cut, never a template, so a cut message keeps its sender and its special tokens.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import dropwhile, groupby
from typing import NamedTuple

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.submission import Formatter
from paddock.domain.errors import Refused

Messages = Sequence[Mapping[str, str]]

LEFT_OUT = "..."
_SILENT_USER = {"role": "user", "content": LEFT_OUT}
# Memory and prompt give way until the newest message has this many tokens, or this share of a small limit.
_NEWEST_TOKENS = 32
_NEWEST_SHARE = 0.25
_WORD_JOINER = "\u2060"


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


class _Said(NamedTuple):
    role: str
    text: str


@dataclass(frozen=True)
class _Draft:
    memory: str
    prompt: str
    turns: tuple[_Said, ...]

    def newest(self, turns: int) -> "_Draft":
        return replace(self, turns=self.turns[len(self.turns) - turns :])

    def with_end_of_oldest(self, characters: int) -> "_Draft":
        cut = [_Said(role, text[len(text) - characters :]) for role, text in self.turns[:1]]
        return replace(self, turns=(*cut, *self.turns[1:]))

    def with_start_of_setting(self, characters: int) -> "_Draft":
        """The draft with only the first characters of its setting, which is the memory and then the prompt."""
        prompt = self.prompt[: max(0, characters - len(self.memory))]
        return replace(self, memory=self.memory[:characters], prompt=prompt)


def format_prompt(request: ChatRequest, formatter: Formatter, limit: int, count: Callable[[str], int]) -> str:
    def fill(template: str, **values: str) -> str:
        return formatter.fill(template, bot_name=request.bot_name, user_name=request.user_name, **values)

    def setting(name: str, value: str) -> str:
        text = fill(f"{name}_template", **{name: value})
        return text if value or text.strip() else ""

    def render(draft: _Draft) -> str:
        turns = (
            fill("user_template" if role == "user" else "bot_template", message=text) for role, text in draft.turns
        )
        opening = setting("memory", draft.memory) + setting("prompt", draft.prompt)
        return opening + "".join(turns) + fill("response_template")

    tokens = cache(count)
    return render(_fit(_whole(request), formatter.truncate_by_message, limit, lambda draft: tokens(render(draft))))


def chat_messages(
    request: ChatRequest, by_message: bool, limit: int, count: Callable[[list[dict[str, str]]], int]
) -> list[dict[str, str]]:
    """The messages for a model's own chat template. Roles alternate, and a cut never changes who starts."""
    whole = _whole(request)
    user_starts = bool(whole.turns) and whole.turns[0].role == "user"

    def render(draft: _Draft) -> tuple[_Said, ...]:
        turns = draft.turns
        if user_starts:
            turns = tuple(dropwhile(lambda said: said.role != "user", turns)) or (_Said("user", LEFT_OUT), *turns)
        setting = [_Said("system", text) for text in (draft.memory, draft.prompt) if text]
        runs = groupby([*setting, *turns], key=lambda said: said.role)
        return tuple(_Said(role, "\n\n".join(said.text for said in run)) for role, run in runs)

    def messages(turns: tuple[_Said, ...]) -> list[dict[str, str]]:
        return [{"role": role, "content": text} for role, text in turns]

    tokens = cache(lambda turns: count(messages(turns)))
    return messages(render(_fit(whole, by_message, limit, lambda draft: tokens(render(draft)))))


def defused(request: ChatRequest, special_tokens: Sequence[str]) -> ChatRequest:
    """The request with an invisible character inside each special token, so that a message cannot end its turn."""
    fields = {name: getattr(request, name) for name in ("bot_name", "user_name", "memory", "prompt")}
    everything = "".join([*fields.values(), *(turn.sender + turn.message for turn in request.chat_history)])
    plain = defuser(special_tokens, everything)
    if plain(everything) == everything:
        return request
    names = {name: plain(text) for name, text in fields.items()}
    history = tuple(
        turn.but(sender=names["bot_name" if request.is_bot(turn) else "user_name"], message=plain(turn.message))
        for turn in request.chat_history
    )
    return request.but(**names, chat_history=history)


def defuser(special_tokens: Sequence[str], within: str) -> Callable[[str], str]:
    """A function that defuses those of the special tokens that occur `within` a text."""
    if not (present := [token for token in special_tokens if token and token in within]):
        return str
    # Only the first character is consumed, so tokens that overlap are all found.
    starts = re.compile(f"(?={'|'.join(map(re.escape, present))}).", re.DOTALL)
    # A token of one character has no inside.
    return partial(starts.sub, lambda match: "\ufffd" if match[0] in present else match[0] + _WORD_JOINER)


def _whole(request: ChatRequest) -> _Draft:
    turns = (_Said("assistant" if request.is_bot(turn) else "user", turn.message) for turn in request.chat_history)
    return _Draft(request.memory, request.prompt, tuple(turns))


def _fit(whole: _Draft, by_message: bool, limit: int, size: Callable[[_Draft], int]) -> _Draft:
    if size(whole) <= limit:
        return whole
    kept = _most(0, len(whole.turns) - 1, lambda turns: size(whole.newest(turns)) <= limit)
    if not kept:
        return _fit_newest(whole.newest(min(1, len(whole.turns))), limit, size)
    if not by_message:
        longer = whole.newest(kept + 1)
        if end := _most(0, len(longer.turns[0].text) - 1, lambda end: size(longer.with_end_of_oldest(end)) <= limit):
            return longer.with_end_of_oldest(end)
    return whole.newest(kept)


def _fit_newest(draft: _Draft, limit: int, size: Callable[[_Draft], int]) -> _Draft:
    def cut(setting: int, message: int) -> _Draft:
        return draft.with_start_of_setting(setting).with_end_of_oldest(message)

    setting = len(draft.memory) + len(draft.prompt)
    message = sum(len(said.text) for said in draft.turns)
    # Given no system message, a chat template may put in a longer one of its own. And it takes no empty chat.
    least = min((0, 1) if draft.turns else (1,), key=lambda start: size(cut(start, 0)))
    fixed = size(cut(least, 0))
    if fixed > limit:
        raise Refused(
            f"The templates and names alone take {fixed} tokens, and max_input_tokens is {limit}. "
            "Shorten them, or raise max_input_tokens."
        )
    room = min(_NEWEST_TOKENS, math.ceil((limit - fixed) * _NEWEST_SHARE))
    reserved = 0
    if size(cut(setting, 0)) > limit - room:
        reserved = _most(0, message, lambda end: size(cut(least, end)) <= fixed + room)
        setting = _most(least, setting, lambda start: size(cut(start, reserved)) <= limit)
    return cut(setting, _most(reserved, message, lambda end: size(cut(setting, end)) <= limit))


def _most(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """The largest number that was seen to fit, or `low`. It fits even where less text makes more tokens."""
    return low + bisect_left(range(low + 1, high + 1), True, key=lambda number: not fits(number))
