"""The prompt and the settings in a workload's row, whichever tool wrote it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from paddock.domain.text import listed
from paddock.domain.traffic.formats import LESSER_PROMPT_KEYS, PROMPT_KEYS, SETTINGS, fields_in
from paddock.domain.traffic.request import Chat, has_media, text_of

_OF_A_TRACE = ("input_length", "hash_ids", "block_size")
_NOT_SETTINGS = {"model", "stream", "stream_options", "n", "system", *PROMPT_KEYS}
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant"}
_FIXED_REPLY = "There is more than one way to see this. I would start with the simplest, and test it on an example."
FIXED_HISTORY = "the turns come without replies, so a fixed one stands in their history"
ONLY_HISTORY = "earlier turns are sent only as history. --all-turns asks each in turn"


class LeftOut(ValueError):
    """A row that asks for nothing. Every log has some."""


class Entry:
    """A row. `notes` counts the ways in which rows are not sent as they are written.

    Its prompt is under `key`, which is empty if it has none. `names` has the key of each other field that counts.
    """

    def __init__(self, value: Any, notes: Counter[str]) -> None:
        self.notes, body = notes, {}
        fields = _fields(value, 'each line must be an object, such as {"prompt": "Hello"}')
        if not fields.keys() & PROMPT_KEYS:
            if "body" in fields:
                fields |= (body := _fields(fields.pop("body"), "body must be an object"))
            elif isinstance(logged := fields.get("input"), dict) and "messages" in logged:
                fields |= (body := _fields(fields.pop("input"), ""))
        self.given = given = {key: value for key, value in fields.items() if value is not None}
        names = fields_in(tuple(given))
        keys = [key for key in PROMPT_KEYS + LESSER_PROMPT_KEYS * ("input_length" not in names) if key in fields]
        if not keys and "input_length" not in fields_in(tuple(fields)):
            raise ValueError(
                f"found {', '.join(fields) or 'no keys'}. Use prompt, messages or turns, or input_length, "
                "or name the column, as in --column prompt=NAME"
            )
        self.key = next((key for key in keys if not _is_empty(fields[key])), "")
        self.names = {field: key for field, key in names.items() if not (self.key and field in _OF_A_TRACE)}
        own = body.keys() - {*_NOT_SETTINGS, *names.values()}
        self.settings = {key: value for key, value in given.items() if key in SETTINGS or key in own}
        if "tools" in self.settings and (tools := _tools(self.settings.pop("tools"))):
            self.settings["tools"] = tools
        self.has_ids = self.key in ("prompt", "prompt_token_ids") and _are_ids(given[self.key])
        self.is_raw = self.has_ids or not self.key or "prompt" in body
        changes = {
            "were streamed": given.get("stream", not body) is False,
            "asked for one reply": given.get("n", 1) != 1,
        }
        self._changes = [what for what, is_so in changes.items() if is_so]

    def prompts(self, all_turns: bool) -> list[dict[str, Any]]:
        """The prompt and settings of its request, or of one for each turn. With `all_turns`, a chat has turns too."""
        if self.key == "input" and self.given.get("type") in ("SPAN", "EVENT"):
            raise LeftOut("it is no call to a model")
        own = {"is_raw": self.is_raw, "settings": self.settings, "changes": self._changes}
        if not self.key and "input_length" not in self.names:
            raise LeftOut("its prompt is empty")
        if self.has_ids or not self.key:
            prompts = [own | {"token_ids": self.given[self.key]} if self.has_ids else own]
        else:
            chats = [*self._chats()] if self.key == "turns" else self._asked(next(self._chats()), all_turns)
            prompts = [own | {"messages": chat} for chat in chats]
        if len(prompts) > 1 and self.key == "turns":
            self.notes[FIXED_HISTORY] += 1
        used = {self.key, "tools", *self.settings, *self.names.values()}
        used |= {*["system"] * ("messages" in prompts[0]), *("input", "history") * (self.key == "instruction")}
        if unused := [key for key in self.given if key not in used]:
            self.notes[f"not used: {listed(unused)}"] += 1
        return prompts

    def _chats(self) -> Iterator[Chat]:
        """The row's chat as it is written or, for `turns`, the chat so far at each turn."""
        value, system = self.given[self.key], self.given.get("system")
        chat: Chat = () if _is_empty(system) else (_message({"role": "system", "content": system}),)
        if self.key in ("messages", "conversations", "conversation", "turns") and not isinstance(value, list):
            raise ValueError(f"{self.key} must be a list, and is {json.dumps(value)[:60]}")
        if self.key == "turns":
            for turn in value:
                text = turn.get("content") if isinstance(turn, dict) and turn.get("role", "user") == "user" else turn
                yield (chat := (*chat, {"role": "user", "content": _text(text, "turn")}))
                chat = (*chat, {"role": "assistant", "content": _FIXED_REPLY})
        elif isinstance(value, list):
            own = tuple(_messages(value))
            yield own if own[: len(chat)] == chat else (*chat, *own)
        else:
            text = _text(value, self.key)
            if self.key == "instruction":
                chat += _history(self.given.get("history") or [])
                text += "" if _is_empty(more := self.given.get("input")) else f"\n{_text(more, 'input')}"
            yield (*chat, {"role": "user", "content": text})

    def _asked(self, chat: Chat, all_turns: bool) -> list[Chat]:
        is_answer = [message["role"] == "assistant" for message in chat] + [True]
        ends = [at for at in range(1, len(is_answer)) if is_answer[at] and not is_answer[at - 1]]
        asks = (at for at, each in enumerate(chat) if not is_answer[at] and (text_of(each).strip() or has_media(each)))
        if (first := next(asks, len(chat))) == len(chat):
            raise LeftOut("its chat has no message from the user")
        ends = [end for end in ends if end > first]
        if ends[-1] < len(chat):
            self.notes["the closing answer is not sent"] += 1
        if len(ends) > 1 and not all_turns:
            self.notes[ONLY_HISTORY] += 1
        return [chat[:end] for end in (ends if all_turns else ends[-1:])]


def sentences(notes: Counter[str], source: object) -> list[str]:
    return [f"{source}, in {count} row{'s' * (count > 1)}: {note}." for note, count in notes.most_common(20)]


def _tools(value: Any) -> list[Any]:
    """The tools in OpenAI's form. ShareGPT has only their functions, and as JSON text."""
    with suppress(ValueError):
        value = json.loads(value.strip() or "[]") if isinstance(value, str) else value
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"tools is {json.dumps(value)[:60]}. It must be a list of objects")
    return [each if "type" in each else {"type": "function", "function": each} for each in value]


def _messages(values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """The chat in OpenAI's form. ShareGPT's calls have no ids, and one observation answers all the calls before it."""
    # Mistral's templates take only ids of nine letters and digits.
    ids, unanswered = (f"call{number:05}" for number in count(1)), list[str]()
    for message in map(_message, values):
        if message["role"] == "function_call":
            calls = [{"id": next(ids), "type": "function", "function": each} for each in _calls(text_of(message))]
            unanswered = [str(call["id"]) for call in calls]
            yield {"role": "assistant", "content": None, "tool_calls": calls}
        elif message["role"] == "observation":
            if not unanswered:
                raise ValueError("an observation follows no function_call")
            results = _results(text_of(message), len(unanswered))
            yield from ({"role": "tool", "tool_call_id": unanswered.pop(0), "content": each} for each in results)
        else:
            yield message


def _calls(text: str) -> list[dict[str, str]]:
    try:
        calls = found if isinstance(found := json.loads(text), list) and found else [found]
        return [
            {"name": _text(each["name"], "a name"), "arguments": _as_text(each.get("arguments", {}))} for each in calls
        ]
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"a function_call is {json.dumps(text)[:60]}. Give JSON with name and arguments") from None


def _results(text: str, calls: int) -> list[str]:
    with suppress(ValueError):
        if calls > 1 and isinstance(results := json.loads(text), list) and len(results) == calls:
            return [*map(_as_text, results)]
    return [text]


def _history(pairs: Any) -> Chat:
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError("history must be a list of pairs, each a question and its answer")
    said = (zip(("user", "assistant"), pair, strict=True) for pair in pairs)
    return tuple(_message({"role": role, "content": text}) for pair in said for role, text in pair)


def _message(value: Any) -> dict[str, Any]:
    fields = _fields(value, "each message must be an object with role and content")
    if "role" not in fields and (speaker := str(fields.get("from") or "").strip().lower()):
        fields = {"role": _ROLES.get(speaker, speaker), "content": fields.get("value")}
    if isinstance(content := fields.get("content"), list):
        if not all(map(_is_a_part, content)):
            raise ValueError(
                'a part of a message is not text, nor an image. Give parts like {"type": "text", "text": "Hi"}'
            )
        content = text_of(fields)
    if content is not None and not (isinstance(content, str) and not content.strip()):
        _text(content, "a message's content")
    elif "content" not in fields and not fields.keys() & {"tool_calls", "tool_call_id"}:
        raise ValueError("each message must be an object with role and content")
    return fields | {"role": _text(fields.get("role"), "a role").strip().lower()}


def _is_a_part(part: Any) -> bool:
    """Text, or a part that holds its medium under the name of its type, as `image_url` does."""
    return isinstance(part, dict) and (
        isinstance(part["text"], str) if "text" in part else str(part.get("type")) in part
    )


def _are_ids(value: Any) -> bool:
    if not isinstance(value, list) or isinstance(value[0], dict):
        return False
    if set(map(type, value)) != {int} or min(value) < 0:
        raise ValueError(f"the prompt is {json.dumps(value)[:60]}. Give text, messages or token ids")
    return True


def _is_empty(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fields(value: Any, otherwise: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(otherwise)
    return {key.strip().lower(): item for key, item in value.items()}


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{what} is {json.dumps(value)[:60]}. It must be text, and not empty")
    if re.search("[\ud800-\udfff]", value):
        raise ValueError(f"{what} holds half of a Unicode surrogate pair")
    return value
