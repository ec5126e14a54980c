"""What a round measures. These models are the stored evidence."""

from typing import Literal

from domain.contest.workload import Prompt
from domain.frozen import Frozen
from domain.stream import Reply

Side = Literal["baseline", "candidate"]


class Draw(Frozen):
    seed: str
    prompts: tuple[Prompt, ...]


class Question(Frozen):
    """A prompt as tokens, with the baseline's own reply to it. That reply's length is what each engine must write."""

    line: int | None
    prompt_tokens: tuple[int, ...]
    truncated: bool
    reply_tokens: tuple[int, ...]


class Reference(Frozen):
    questions: tuple[Question, ...]
    stop_questions: tuple[Question, ...]
    warm_up_tokens: tuple[int, ...]
    vocab_size: int


class Pair(Frozen):
    first: Side
    baseline: Reply
    candidate: Reply


class Launch(Frozen):
    """One start of the candidate, and all that it was asked. `pairs` follow the reference's questions."""

    attempt: int
    start_seconds: float | None = None
    pairs: tuple[Pair, ...] = ()
    stop_replies: tuple[Reply, ...] = ()
    failure: str | None = None
    log: str
    log_tail: str


class Forced(Frozen):
    """How the baseline rates each token of a reply, given the prompt and the tokens before it."""

    line: int | None
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    gaps: tuple[float, ...]


class Forcing(Frozen):
    baseline: tuple[Forced, ...] = ()
    candidate: tuple[Forced, ...] = ()


def turn_order(index: int) -> tuple[Side, Side]:
    """AB, BA, AB, BA: a steady drift, and any gain from going second, fall on both sides alike."""
    return ("baseline", "candidate") if index % 2 == 0 else ("candidate", "baseline")
