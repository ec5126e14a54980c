"""What was said in a battle. The user says the same to both models, and each sees only its own replies."""

from typing import Literal

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.style import style_of
from paddock.domain.frozen import Frozen
from paddock.domain.settings_file import validate

Side = Literal["a", "b"]
SIDES: tuple[Side, ...] = ("a", "b")


class Exchange(Frozen):
    message: str
    reply_a: str
    reply_b: str


class Conversation(Frozen):
    """The chat that a battle started from, the first two replies, and its later turns."""

    request: ChatRequest
    reply_a: str
    reply_b: str
    later: tuple[Exchange, ...] = ()

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        return Exchange(message=self.request.last_message, reply_a=self.reply_a, reply_b=self.reply_b), *self.later

    def replies(self, side: Side) -> list[str]:
        return [each.reply_a if side == "a" else each.reply_b for each in self.exchanges]

    def lines(self, side: Side, left_out: int = 0) -> list[tuple[str, str]]:
        """Each role and text as one side had them, less the first `left_out` messages from before the battle."""
        chat = self.request
        lines = [(role, text) for role, text in (("memory", chat.memory), ("prompt", chat.prompt)) if text]
        lines += [("bot" if chat.is_bot(turn) else "user", turn.message) for turn in chat.chat_history[left_out:]]
        for at, each in enumerate(self.exchanges):
            own, other = (each.reply_a, each.reply_b) if side == "a" else (each.reply_b, each.reply_a)
            lines += [("user", each.message)] * bool(at) + [("model", own), ("opponent", other)]
        return lines

    def as_asked(self, side: Side, *message: str) -> ChatRequest:
        """What a side was asked for its last reply or, with a message, is asked for its next."""
        messages, turns = [*(each.message for each in self.later), *message], []
        for reply, then in zip(self.replies(side), messages, strict=False):
            turns += [(self.request.bot_name, reply), (self.request.user_name, then)]
        return continued(self.request, *turns)

    def counts(self) -> dict[str, int]:
        """The turns, and each side's length and Markdown, under the names of a battle's fields."""
        styles = {f"{name}_{side}": count for side in SIDES for name, count in style_of(self.replies(side)).items()}
        return {"turns": len(self.exchanges), **styles}


def continued(chat: ChatRequest, *turns: tuple[str, str]) -> ChatRequest:
    """The chat with more turns, each a sender and a message. It is refused if that makes it too long."""
    history = [*chat.chat_history, *({"sender": sender, "message": message} for sender, message in turns)]
    return validate(ChatRequest, {**dict(chat), "chat_history": history}, "The chat")
