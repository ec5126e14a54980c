"""A stored pool of prompts or requests, an arena's prompts among a workload's, and the seed of a round's draw."""

import json
from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.text import listed
from paddock.domain.traffic.reading import FIXED_HISTORY, ONLY_HISTORY, sentences
from paddock.domain.traffic.request import Request, Traffic, text_of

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


class Pooled(Request):
    """A request, `number`ed in the order of arrival. `sharers` are earlier ones with ever longer common prefixes.

    One that `is_free` is sent with just its `settings`, and each engine ends its reply by itself.
    """

    number: int
    prompt_length: int
    sharers: tuple[int, ...] = ()
    is_free: bool = Field(default=False, exclude_if=lambda is_free: not is_free)


class Pool(Frozen):
    """It holds an arena's `prompts`, or a campaign's `requests`. What it does not hold is no part of its hash."""

    prompts: tuple[Prompt, ...]
    requests: tuple[Pooled, ...] = Field(default=(), exclude_if=lambda requests: not requests)
    prefix_reuse: float | None = Field(default=None, exclude_if=lambda share: share is None)


def prompts_in(traffic: Traffic, source: object) -> tuple[Pool, list[str]]:
    """Each row's first chat, once, up to the user's last message. With notes on what else the workload asks for."""
    lines, firsts, notes = dict[tuple[Message, ...], int](), dict[int, Request](), Counter[str]()
    for request in traffic.requests:
        if firsts.setdefault(request.line, request) is not request:
            notes["an arena asks only a row's first turn"] += 1
            # The reader gave its turns an id of their own, which is no loss.
            firsts[request.line] = firsts[request.line].but(conversation=None)
    for line, request in sorted(firsts.items()):
        try:
            messages = _messages(request, notes)
        except ValueError as error:
            raise Refused(f"{source} line {line}: {error}.") from None
        if lines.setdefault(messages, line) != line:
            notes["the prompt repeats an earlier one, and is left out"] += 1
    pool = Pool(prompts=tuple(Prompt(line=line, messages=messages) for messages, line in lines.items()))
    # A chat's history is a part of its prompt here, and no row is asked turn by turn.
    read = (note for note in traffic.notes if not note.endswith((f"{FIXED_HISTORY}.", f"{ONLY_HISTORY}.")))
    return pool, [*read, *sentences(notes, source)]


def seed_commitment(seed: str) -> str:
    return sha256(seed.encode())


def seed_of_draw(seed: str, patch_hashes: Sequence[str]) -> str:
    """The seed of a round's draw. It depends on the seats, so no draw exists before they are taken."""
    return sha256(":".join([seed, *patch_hashes]).encode())


def _messages(request: Request, notes: Counter[str]) -> tuple[Message, ...]:
    """Its chat, up to the user's last message."""
    if not (chat := request.messages):
        raise ValueError("it has no text. An arena cannot use token ids, or a trace's lengths")
    if request.has_media:
        raise ValueError("a part of a message is not text, and an arena asks only text")
    roles = [message["role"] for message in chat]
    if other := next((role for role in roles if role not in ROLES), None):
        raise ValueError(f"a role is {json.dumps(other)}. Use system, user or assistant")
    if "user" not in roles:
        raise ValueError("it has no message from the user")
    end = len(roles) - roles[::-1].index("user")
    stated = {
        "output_length": request.output_length,
        "timestamp": request.time_s,
        "conversation_id": request.conversation,
    }
    lost = [*request.settings, *(name for name, value in stated.items() if value is not None)]
    lost += [*(key for message in chat for key in message), *(f"closing {role} message" for role in roles[end:])]
    if lost := [name for name in dict.fromkeys(lost) if name not in ("role", "content")]:
        notes[f"an arena asks only prompts, so it leaves out {listed(lost)}"] += 1
    return tuple(Message(role=message["role"], content=text_of(message)) for message in chat[:end])
