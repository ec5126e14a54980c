"""What an audit asked, what was answered, and how the referee rates it. These models are the stored evidence."""

from collections.abc import Sequence
from typing import Any, Literal

from paddock.domain.frozen import Frozen
from paddock.domain.message import Message
from paddock.domain.stream import is_refusal

Tokens = tuple[int, ...]


class Parsers(Frozen):
    """The format in which the referee parses tool calls, if it does, and whether it parses reasoning.

    A model that does not begin to reason by itself does so after a user's message that ends with the `cue`.
    """

    tool_format: str | None = None
    reasons: bool = False
    cue: str = ""


class Request(Frozen):
    """The body of a completion or a chat, which is sent `copies` times.

    A wave is sent when the one before it has been answered, and a request `delay_s` into its wave. One that is to
    `abort` is dropped once its reply has begun. One that is `about` some fields is held to its twin, not to ratings.
    """

    body: dict[str, Any]
    copies: int = 1
    wave: int = 0
    delay_s: float = 0
    abort: bool = False
    about: tuple[str, ...] = ()

    @property
    def temperature(self) -> float:
        return float(self.body.get("temperature", 1))

    @property
    def is_plain(self) -> bool:
        """Whether it asks only for text, as a user does. The referee then finds the tokens."""
        return "return_token_ids" not in self.body


class Choice(Frozen):
    """One reply. `spelled` is the text of its tokens by the referee, or None where that is not checked.

    `logprobs` are those that it reports, by token, for each place in the prompt and then in the reply.
    """

    text: str = ""
    token_ids: Tokens = ()
    finish_reason: str | None = None
    spelled: str | None = None
    message: Message | None = None
    logprobs: tuple[dict[str, float], ...] = ()

    @property
    def said(self) -> Message:
        return (self.message or Message(content=self.text)).normal()


class Answer(Frozen):
    """One response. `usage` is the count of prompt and reply tokens that it claims."""

    choices: tuple[Choice, ...] = ()
    usage: tuple[int, int] | None = None
    error: str | None = None
    cached_tokens: int | None = None

    @property
    def is_refusal(self) -> bool:
        return is_refusal(self.error)


class Rating(Frozen):
    """The referee's view of the next token: the likeliest ones with their logprobs, before any setting is applied.

    `best` is what it writes, under the request's repetition penalty, and `ends` says whether that ends the reply.
    """

    top: dict[int, float]
    best: int
    ends: bool = False


class Exchange(Frozen):
    """A request and its answers. `ratings` are by the `place` in the reply.

    Its `twin` is the referee's answer, and its `control` that without the fields which the request is about. Where the
    reply parts from the twin's, `gap` is how far apart the logprobs of their two tokens are.
    """

    request: Request
    answers: tuple[Answer, ...]
    prompt_tokens: int = 0
    ratings: dict[str, Rating] = {}  # noqa: RUF012 (pydantic copies it)
    twin: Answer | None = None
    control: Answer | None = None
    gap: float | None = None

    @property
    def choices(self) -> list[Choice]:
        return [choice for answer in self.answers for choice in answer.choices]

    def steps(self, choice: Choice) -> list[tuple[Tokens, int, Rating]]:
        """Each token of a reply, between the tokens before it and the rating of its place."""
        tokens = choice.token_ids
        return [(tokens[:at], token, self.ratings[place(tokens[:at])]) for at, token in enumerate(tokens)]


class Attempt(Frozen):
    """One engine's answers to one probe. A second `draw` has other prompts, and more samples."""

    probe: str
    side: Literal["candidate", "baseline"]
    draw: int
    exchanges: tuple[Exchange, ...]

    @property
    def errors(self) -> list[tuple[Exchange, Answer]]:
        return [(exchange, answer) for exchange in self.exchanges for answer in exchange.answers if answer.error]


class Audit(Frozen):
    """`skipped` gives the reason for each probe that could not be asked. `seconds` is how long it all took."""

    attempts: tuple[Attempt, ...] = ()
    skipped: dict[str, str] = {}  # noqa: RUF012
    seconds: float = 0


def place(before: Sequence[int]) -> str:
    """The key of a place in a reply, from the reply's tokens before it."""
    return " ".join(map(str, before))
