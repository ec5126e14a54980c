"""A chat so far, as an app sends it."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.domain.names import MAX_LABEL
from paddock.domain.settings_file import validate
from paddock.domain.text import printable
from paddock.domain.workload import Message

MAX_TURNS = 2000
MAX_CHARACTERS = 500_000

_Name = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]
# With a constraint, pydantic also refuses half a surrogate pair, which no tokenizer takes.
_Text = Annotated[
    str,
    Field(min_length=0),
    BeforeValidator(lambda text: "" if text is None else text, json_schema_input_type=str | None),
]


class Turn(Frozen):
    sender: _Name
    message: _Text


class ChatRequest(Frozen):
    bot_name: _Name = "Bot"
    user_name: _Name = "You"
    memory: _Text = ""
    prompt: _Text = ""
    chat_history: tuple[Turn, ...] = ()

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.bot_name == self.user_name:
            raise ValueError("bot_name and user_name are the same, so turns cannot be told apart. Change one")
        if len(self.chat_history) > MAX_TURNS:
            raise ValueError(f"chat_history has over {MAX_TURNS:,} turns. Leave out the oldest")
        if len(self.memory) + len(self.prompt) + sum(len(turn.message) for turn in self.chat_history) > MAX_CHARACTERS:
            raise ValueError(f"the conversation has over {MAX_CHARACTERS:,} characters. Send less of it")
        return self

    def is_bot(self, turn: Turn) -> bool:
        return turn.sender == self.bot_name or (turn.sender in ("bot", "assistant") and turn.sender != self.user_name)

    @property
    def last_message(self) -> str:
        """The user's last message."""
        return next((turn.message for turn in reversed(self.chat_history) if not self.is_bot(turn)), "")


def from_messages(messages: Sequence[Message]) -> ChatRequest:
    """A chat request from messages in OpenAI's form. The system messages become the memory."""
    plain = ChatRequest()
    senders = {"user": plain.user_name, "assistant": plain.bot_name}
    memory, history = [], []
    for message in messages:
        if message.role in ("system", "developer"):
            memory.append(message.content)
        elif message.role in senders:
            history.append({"sender": senders[message.role], "message": message.content})
        else:
            raise Refused(f'A message\'s role is "{printable(message.role)}". Use system, user or assistant.')
    return validate(ChatRequest, {"memory": "\n\n".join(memory), "chat_history": history}, "messages")
