"""A campaign's pool of prompts, and a round's draw from it."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.text import decode

MAX_WORKLOAD_BYTES = 100_000_000
ROLES = ("system", "user", "assistant")


class Message(Frozen):
    role: str
    content: str


class Prompt(Frozen):
    line: int
    messages: tuple[Message, ...]

    @property
    def text(self) -> str:
        return "\n\n".join(message.content for message in self.messages)


class Pool(Frozen):
    prompts: tuple[Prompt, ...]


def read_workload(data: bytes, source: str) -> Pool:
    """The prompts in JSON Lines of `prompt`, `messages` or `turns`. Repeats are dropped, so none is sent twice."""
    prompts: dict[tuple[Message, ...], int] = {}
    for number, line in enumerate(decode(data, source).split("\n"), start=1):
        if not (line := line.strip().strip("\ufeff\x1a")):
            continue
        try:
            prompts.setdefault(_messages(json.loads(line)), number)
        except json.JSONDecodeError as error:
            raise Refused(
                f"{source} line {number} is not JSON: {error.msg}, at column {error.colno}. "
                "Put one object on each line."
            ) from None
        except RecursionError:
            raise Refused(f"{source} line {number} is nested too deeply.") from None
        except ValueError as error:
            raise Refused(f"{source} line {number}: {error}.") from None
    if not prompts:
        raise Refused(f"{source} holds no prompts.")
    return Pool(prompts=tuple(Prompt(line=line, messages=messages) for messages, line in prompts.items()))


def seed_commitment(seed: str) -> str:
    return sha256(seed.encode())


def seed_of_draw(seed: str, patch_hashes: Sequence[str]) -> str:
    """The seed of a round's draw. It depends on the seats, so no draw exists before they are taken."""
    return sha256(":".join([seed, *patch_hashes]).encode())


def draw(pool: Pool, count: int, seed: str, used: Collection[int] = ()) -> tuple[Prompt, ...]:
    """A round's prompts, ordered by hash so that anyone can repeat the draw. The lines in `used` come last."""
    return tuple(sorted(pool.prompts, key=lambda p: (p.line in used, sha256(f"{seed}:{p.line}".encode())))[:count])


def _messages(row: Any) -> tuple[Message, ...]:
    fields = _fields(row, 'each line must be an object, such as {"prompt": "Hello"}')
    if (messages := fields.get("messages")) is not None:
        if not isinstance(messages, list) or not messages:
            raise ValueError("messages must be a list with at least one message")
        conversation = [_message(message) for message in messages]
        # A data set's reference answer is not part of the prompt.
        while conversation and conversation[-1].role != "user":
            conversation.pop()
        if not conversation:
            raise ValueError("messages has no message from the user")
        return tuple(conversation)
    if (turns := fields.get("turns")) is not None:
        if not isinstance(turns, list) or not turns:
            raise ValueError("turns must be a list with at least one turn")
        return (Message(role="user", content=_text(turns[0], "the first turn")),)
    if "prompt" in fields:
        return (Message(role="user", content=_text(fields["prompt"], "prompt")),)
    raise ValueError(f"found {', '.join(fields) or 'no keys'}. Use prompt, messages or turns")


def _message(value: Any) -> Message:
    fields = _fields(value, "each message must be an object with role and content")
    role = str(fields.get("role")).strip().lower()
    if role not in ROLES:
        raise ValueError(f"a role is {json.dumps(fields.get('role'))}. Use system, user or assistant")
    return Message(role=role, content=_text(fields.get("content"), "a message's content"))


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
