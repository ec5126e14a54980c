"""What the arena answers a chat app."""

from datetime import datetime
from typing import Literal

from paddock.domain.arena.records import Outcome
from paddock.domain.frozen import Frozen


class Candidate(Frozen):
    text: str
    tokens: int
    reward: float | None = None


class ChatReply(Frozen):
    model_input: str
    model_output: str
    input_tokens: int
    output_tokens: int
    candidates: tuple[Candidate, ...]
    finish_reason: Literal["stop", "length"] = "stop"


class Battle(Frozen):
    id: str
    reply_a: str
    reply_b: str
    expires_at: datetime


class Revealed(Frozen):
    battle_id: int
    outcome: Outcome
    model_a: str
    model_b: str
    name_a: str = ""
    name_b: str = ""
