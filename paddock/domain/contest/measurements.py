"""What a round measures. These models are the stored evidence."""

from collections.abc import Sequence
from typing import Literal

from paddock.domain.audit.evidence import Audit
from paddock.domain.engine import Placement
from paddock.domain.frozen import Frozen
from paddock.domain.stream import Reply
from paddock.domain.workload import Prompt

Side = Literal["baseline", "candidate"]
Mode = Literal["turns", "bracketed"]


class Draw(Frozen):
    seed: str
    prompts: tuple[Prompt, ...]


class Question(Frozen):
    """A prompt as tokens, with the baseline's own reply to it. That reply's length is what each engine must write.

    `prompt_tokens` end with the reply's random opening.
    """

    line: int | None
    prompt_tokens: tuple[int, ...]
    truncated: bool
    reply_tokens: tuple[int, ...]


class Reference(Frozen):
    """Each engine of the round runs at `placement`.

    The baseline prefills at most `step_tokens` at once, and its KV cache holds `cache_tokens`.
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


class Pair(Frozen):
    """The replies to one prompt. It was sent together with its neighbours, `concurrency` in all."""

    first: Side
    baseline: Reply
    candidate: Reply
    baseline_after: Reply | None = None
    concurrency: int = 1

    @property
    def baseline_ms(self) -> float:
        return (self.baseline.e2e_ms + (self.baseline_after or self.baseline).e2e_ms) / 2


class Launch(Frozen):
    """One start of the candidate, and all that it was asked.

    `pairs` follow the reference's questions from `start`. `audit` is a second, untimed reply to the first of them,
    with logprobs. `lost_to` is the rival that it was clearly slower than, if that ended the launch early.
    `probes` is the whole audit, in the one launch that had it.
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
    token, and `expected` the best one in its place.
    """

    line: int | None
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    gaps: tuple[float, ...]
    text: str | None = None
    written: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()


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
