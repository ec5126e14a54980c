"""What a submitter learns from a model's battles. Nothing in it names a voter."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from paddock.domain.arena.figures import Z_95
from paddock.domain.arena.settings import MAX_TAG, JudgedBy
from paddock.domain.arena.transcript import Conversation, Side
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.domain.text import printable, quoted

MAX_COMMENT, MAX_TAGS = 2000, 8
_NAMES_OF_NOBODY = ("you", "user", "me", "i", "human")

Result = Literal["won", "lost", "tied"]


class Line(Frozen):
    """One message. `bot` spoke before the battle, and `model` is the submitter's own."""

    role: Literal["memory", "prompt", "user", "bot", "model", "opponent"]
    text: str


class Feedback(Frozen):
    """One battle, as one of its models had it. `conversation` is None where it was not kept.

    An opponent that is known only from imported votes has no name beside its id.
    """

    battle_id: int
    voted_at: datetime | None
    judged_by: JudgedBy
    opponent: str
    result: Result
    tags: tuple[str, ...]
    comment: str | None
    conversation: tuple[Line, ...] | None
    opponent_name: str | None = None


class Opponent(Frozen):
    """A model's record against one other. `name` is None for one that is known only from imported votes."""

    id: str
    name: str | None
    wins: int
    losses: int
    ties: int

    @property
    def battles(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def score(self) -> float:
        """The share of the battles won, with a tie as half."""
        return (self.wins + self.ties / 2) / self.battles

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the score. Ties make it a little too wide."""
        middle, total = self.score * self.battles + Z_95**2 / 2, self.battles + Z_95**2
        reach = Z_95 * math.sqrt(self.battles * self.score * (1 - self.score) + Z_95**2 / 4)
        return max(0.0, (middle - reach) / total), min(1.0, (middle + reach) / total)

    @property
    def verdict(self) -> Literal["beats", "loses to", "unclear"]:
        return "beats" if self.interval[0] > 0.5 else "loses to" if self.interval[1] < 0.5 else "unclear"


def lines_of(said: Conversation, side: Side) -> tuple[Line, ...]:
    """The conversation from one side. Where its text has the name that an app gave its user, that is replaced."""
    chat = said.request
    users = {chat.user_name, *(turn.sender for turn in chat.chat_history if not chat.is_bot(turn))}
    names = sorted((name for name in users if name.strip() and name.lower() not in _NAMES_OF_NOBODY), key=len)
    # Only ASCII letters continue a word, since Chinese and Japanese put no space after a name.
    named = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, names[::-1]))})(?![a-z0-9])", re.IGNORECASE)
    return tuple(Line(role=role, text=named.sub("[user]", text) if names else text) for role, text in said.lines(side))


def checked_tags(given: Iterable[str]) -> tuple[str, ...]:
    """The different tags, sorted, and tidied as an import's are."""
    tags = sorted({" ".join(unicodedata.normalize("NFC", tag).split()) for tag in given})
    for tag in tags:
        if not (0 < len(tag) <= MAX_TAG and tag.isprintable()):
            raise Refused(f"A tag is {quoted(tag)}. Use 1 to {MAX_TAG} printable characters.", "tags")
    if len(tags) > MAX_TAGS:
        raise Refused(f"There are {len(tags)} tags. Give at most {MAX_TAGS}.", "tags")
    return tuple(tags)


def checked_comment(given: str | None) -> str | None:
    comment = (given or "").replace("\r\n", "\n").strip()
    if len(comment) > MAX_COMMENT or printable(comment) != comment:
        raise Refused(f"A comment is plain text of at most {MAX_COMMENT:,} characters.", "comment")
    return comment or None


def what_is_kept(keeps_conversations: bool, has_hosted: bool = False) -> str:
    """What a voter is told before voting."""
    sent = " Some of its models are hosted elsewhere, and your messages may be sent there." * has_hosted
    if keeps_conversations:
        return "This arena keeps the conversation. The two models' submitters can read it, but not who you are." + sent
    return "This arena does not keep the conversation after your vote, and submitters never see it." + sent
