"""What a round measures. These models are the stored evidence."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from paddock.domain.audit.evidence import Audit, Rating
from paddock.domain.engine import Hardware, Placement
from paddock.domain.frozen import Frozen
from paddock.domain.stream import Reply
from paddock.domain.traffic.request import Chat
from paddock.domain.traffic.rules import Sampling
from paddock.domain.workload import Pooled, Prompt

Side = Literal["baseline", "candidate"]
Mode = Literal["turns", "bracketed"]


class DrawnWindow(Frozen):
    """Consecutive requests, and the `earlier` ones of the traffic with which they share their longest prefixes."""

    requests: tuple[Pooled, ...]
    earlier: tuple[Pooled, ...]


class Draw(Frozen):
    """It holds `prompts`, or for a campaign on traffic `windows`, and the whole traffic's `prefix_reuse`."""

    seed: str
    prompts: tuple[Prompt, ...]
    windows: tuple[DrawnWindow, ...] = ()
    prefix_reuse: float | None = None

    @property
    def requests(self) -> Sequence[Prompt | Pooled]:
        return self.prompts or [request for window in self.windows for request in window.requests]

    @property
    def lines(self) -> list[int]:
        return [request.line for request in self.requests]


class Question(Frozen):
    """A prompt as tokens, with the baseline's own reply to it. That reply's length is what each engine must write.

    `prompt_tokens` end with the reply's random opening. Where the workload states an `exact_length`, the baseline
    is not asked. With `messages`, which render as those tokens, the chat route is timed. A chat that the model's
    template refuses is `untemplated`: it is sent as plain text.
    """

    line: int | None
    prompt_tokens: tuple[int, ...]
    truncated: bool
    reply_tokens: tuple[int, ...]
    exact_length: int | None = None
    messages: Chat = ()
    untemplated: bool = False
    sampling: Sampling = Sampling()
    tier: int | None = None

    @property
    def reply_length(self) -> int:
        return self.exact_length or len(self.reply_tokens)


class Window(Frozen):
    """How a window's questions are sent. Its `warm` prefixes go first, untimed. `due_s` is at a speed of 1.

    A turn of a conversation `follows` another by its place in the window.
    """

    warm: tuple[tuple[int, ...], ...]
    due_s: tuple[float, ...]
    follows: dict[int, int]
    prefix_reuse: float


class Reference(Frozen):
    """Each engine of the round runs at `placement`.

    The baseline prefills at most `step_tokens` at once, and its KV cache holds `cache_tokens`. `prefix_reuse` is the
    whole traffic's, of which the `windows` are a sample.
    """

    questions: tuple[Question, ...]
    stop_questions: tuple[Question, ...]
    warm_up_tokens: tuple[int, ...]
    vocab_size: int
    mode: Mode = "turns"
    placement: Placement = Placement()
    has_chat_template: bool = False
    step_tokens: int = 0
    cache_tokens: int | None = None
    windows: tuple[Window, ...] = ()
    prefix_reuse: float | None = None
    hardware: Hardware | None = None


class Pair(Frozen):
    """The replies to one prompt. Its turn, or its `window`, holds `concurrency` prompts in all."""

    first: Side
    baseline: Reply
    candidate: Reply
    baseline_after: Reply | None = None
    concurrency: int = 1
    window: int | None = None
    tier: int | None = None

    @property
    def baseline_ms(self) -> float:
        return (self.baseline.e2e_ms + (self.baseline_after or self.baseline).e2e_ms) / 2


class Launch(Frozen):
    """One start of the candidate, and all that it was asked.

    `pairs` follow the reference's questions from `start`. `audit` is a second, untimed reply to the first of them,
    with logprobs. `lost_to` is the rival that it was clearly slower than, if that ended the launch early.
    `probes` is the whole audit, in the one launch that had it. `peak_memory` is in bytes, while it was timed.
    """

    attempt: int
    start: int = 0
    start_seconds: float | None = None
    placement: Placement = Placement()
    pairs: tuple[Pair, ...] = ()
    stop_replies: tuple[Reply, ...] = ()
    audit: Reply | None = None
    probes: Audit | None = None
    model_runner: str | None = None
    peak_memory: dict[Side, int] = Field(default_factory=dict)
    lost_to: str | None = None
    failure: str | None = None
    log: str
    log_tail: str

    @property
    def share(self) -> range:
        return range(self.start, self.start + len(self.pairs))


class Forced(Frozen):
    """How unpatched vLLM rates each token of a reply, given the prompt and the tokens before it.

    `text` is what the tokens spell, or None where the prompt ends inside a character. `written` spells each
    token, and `expected` the best one in its place. A sampled reply has only `ratings`, of some of its places.
    """

    line: int | None
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    gaps: tuple[float, ...]
    text: str | None = None
    written: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    ratings: dict[int, Rating] = Field(default_factory=dict)


class Forcing(Frozen):
    """It follows the pairs, and the audits, of a seat's whole launches."""

    baseline: tuple[Forced, ...] = ()
    candidate: tuple[Forced, ...] = ()
    audits: tuple[Forced, ...] = ()


def timed(launches: Sequence[Launch], reference: Reference) -> list[tuple[Question, Pair]]:
    return [
        (reference.questions[at], pair)
        for launch in launches
        for at, pair in zip(launch.share, launch.pairs, strict=True)
    ]


def audited(launches: Sequence[Launch], reference: Reference) -> list[tuple[Question, Reply]]:
    return [(reference.questions[launch.start], launch.audit) for launch in launches if launch.audit]


def turn_order(index: int) -> tuple[Side, Side]:
    """AB, BA, AB, BA: a steady drift, and any gain from going second, fall on both sides alike."""
    return ("baseline", "candidate") if index % 2 == 0 else ("candidate", "baseline")
