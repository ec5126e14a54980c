"""What a probe is, and what it builds its requests from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from random import Random
from typing import Any

from paddock.judge.audit.evidence import Attempt, Parsers, Request, Tokens
from paddock.judge.audit.rules import Fault

# Each of these is one token in the tokenizers of today's models, so a prompt's length is its number of words.
WORDS = (  # noqa: SIM905
    "red blue green black white gold cat dog fish bird horse tree rock river road house door table chair book "
    "ship train car sun moon star rain snow wind fire milk salt bread king queen hand foot eye ring ball "
    "bed box cup map key lake hill farm wall roof glass paper stone iron wood sand cloud grass leaf egg"
).split()
# An engine caches whole blocks: of 128 tokens, or of a part of that. A hybrid model's are larger.
BLOCK = 128
SECOND_DRAW_FACTOR, UNCACHED_LENGTH = 3, 12


class CannotAsk(Exception):
    """The probe does not apply to this engine or model, for the reason given."""


class TestedNothing(Exception):
    """The answers never came to what the probe is about, for the reason given."""

    __test__ = False


@dataclass(frozen=True)
class Setup:
    """The engine that is audited. `step_tokens` is the most that it prefills at once.

    `texts` are prompts of the workload, and `known` are prompts as tokens, with the baseline's greedy replies. It
    `ended` some such replies by itself. No request has a field that is `unasked`, for the reason given there.
    """

    seed: str
    required: Collection[str]
    max_model_len: int
    vocab_size: int
    step_tokens: int
    cache_tokens: int | None
    has_chat_template: bool
    texts: Sequence[str]
    known: Sequence[tuple[Tokens, Tokens]]
    ended: Sequence[tuple[Tokens, Tokens]] = ()
    block_tokens: int = BLOCK
    parsers: Parsers = field(default_factory=Parsers)
    caches: bool = True
    unasked: Mapping[str, str] = field(default_factory=dict)


class Draw(Random):
    """The random choices of one draw of one probe."""

    def __init__(self, setup: Setup, probe: str, number: int) -> None:
        super().__init__(f"{setup.seed}:{probe}:{number}")
        self.setup, self._number = setup, number

    def samples(self, count: int) -> int:
        return count * (SECOND_DRAW_FACTOR if self._number > 1 else 1)

    def words(self, count: int, kinds: int = len(WORDS)) -> list[str]:
        return self.choices(self.sample(WORDS, kinds), k=count)

    def loop(self, count: int) -> list[str]:
        """Five words over and over, which any model goes on with."""
        return list(islice(cycle(self.sample(WORDS, 5)), count))

    def cached_length(self) -> int:
        """Two tokens past a block, which are all that a further copy of the prompt costs the engine.

        With only one, a speculating engine would pad each copy with drafts. One that `caches` nothing would compute
        every copy whole, so it gets a short prompt.
        """
        return min(BLOCK + 2, self.setup.max_model_len - 16) if self.setup.caches else UNCACHED_LENGTH

    def skewed(self, which: int = 0) -> list[str]:
        """Some words often and others seldom, so that the next is uncertain. The probes of a draw share these."""
        shared = Random(f"{self.setup.seed}:{self._number}:{which}")
        return shared.choices(shared.sample(WORDS, 12), [1 / rank for rank in range(1, 13)], k=self.cached_length())


@dataclass(frozen=True)
class Probe:
    """One behaviour. Its answers are held to the rules for all answers, and then to its own `rule`.

    Probes that `share` are first asked in the same batches. The others need batches of their own kind.
    """

    name: str
    title: str
    requests: Callable[[Draw], Sequence[Request]]
    rule: Callable[[Attempt], Fault | None] = lambda _: None
    share: bool = False


def ask(prompt: Sequence[Any], max_tokens: int, *, copies: int = 1, wave: int = 0, **settings: Any) -> Request:
    """A request for a prompt of words, tokens or messages. It is greedy, unless `settings` say otherwise."""
    if isinstance(prompt[0], dict):
        body: dict[str, Any] = {"messages": list(prompt)}
    else:
        body = {"prompt": " " + " ".join(prompt) if isinstance(prompt[0], str) else list(prompt)}
    body |= {"max_tokens": max_tokens, "temperature": 0, "return_token_ids": True, **settings}
    body |= {"stream_options": {"include_usage": True}} if body.get("stream") else {}
    return Request(body={key: value for key, value in body.items() if value is not None}, copies=copies, wave=wave)
