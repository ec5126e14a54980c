"""Requests, other than timed streams, to an engine that runs unpatched code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from paddock.adapters.engines.engine import LEAST_TIMEOUT_S, Engine, RequestFailed
from paddock.adapters.engines.server import COMPLETIONS, Rated, Tokens
from paddock.domain.answer import parse_stream

Messages = Sequence[Mapping[str, Any]]
# An engine may refuse more than 1024.
PROMPTS_IN_A_REQUEST = 256
# The answer repeats the prompts, and must stay within the limit on a reply.
TOKENS_IN_A_REQUEST = 500_000


def tokenize_chat(
    engine: Engine, messages: Messages, *, answered: bool = False, continued: bool = False, **fields: Any
) -> Tokens:
    """The last message of an `answered` chat is a whole reply, and that of a `continued` one the start of a reply."""
    request = engine.server.chat_to_tokenize(answered=answered, continued=continued)
    return tuple(engine.post("/tokenize", {"messages": messages, **request, **fields})["tokens"])


def tokenize_text(engine: Engine, text: str, *, special: bool = True) -> Tokens:
    return tuple(engine.post("/tokenize", {"prompt": text, "add_special_tokens": special})["tokens"])


def detokenize(engine: Engine, tokens: Tokens) -> str:
    return engine.server.detokenize(engine, tokens)


def greedy_replies(engine: Engine, prompts: Sequence[Tokens], max_tokens: int) -> list[tuple[Tokens, bool]]:
    """Each reply's tokens, and whether it ended by itself."""
    choices = _complete(engine, prompts, max_tokens, temperature=0)
    return [(tuple(choice["token_ids"]), choice["finish_reason"] == "stop") for choice in choices]


def reply(engine: Engine, prompt: Tokens, max_tokens: int, **settings: Any) -> Tokens:
    """It is greedy, unless `settings` say otherwise."""
    return tuple(_complete(engine, [prompt], max_tokens, **{"temperature": 0, **settings})[0]["token_ids"])


def rated_replies(
    engine: Engine, prompts: Sequence[Tokens], max_tokens: int, top: int, repetition_penalty: float
) -> list[Rated]:
    """As `greedy_replies`, with the `top` likeliest tokens at each place."""
    settings = {"max_tokens": max_tokens, "repetition_penalty": repetition_penalty}
    batches = _batches(engine, prompts)
    return [each for batch, s in batches for each in engine.server.rate(engine, {"prompt": batch, **settings}, top, s)]


def random_openings(engine: Engine, prompts: Sequence[Tokens], length: int, seed: int | None = None) -> list[Tokens]:
    """A start for each reply that is plausible, and one of far too many to have been foreseen.

    With no `seed`, the engine's own is used. On a CPU, a request with one kills vLLM if its prefill is chunked.
    """
    choices = _complete(engine, prompts, length, temperature=2, top_k=20, seed=seed)
    # A reply that ended within its opening goes on from before its end.
    return [tuple(choice["token_ids"][: -1 if choice["finish_reason"] == "stop" else None]) for choice in choices]


def spell(engine: Engine, prompt: Tokens, reply: Tokens) -> str | None:
    """The reply's text, which can depend on the tokens before it. None if the prompt ends inside a character."""
    before, whole = detokenize(engine, prompt), detokenize(engine, (*prompt, *reply))
    return whole.removeprefix(before) if whole.startswith(before) and not before.endswith("\ufffd") else None


def likeliest(engine: Engine, prompt: Tokens, among: Sequence[int]) -> int:
    """Which of these tokens the model would write next."""
    return int(_complete(engine, [prompt], 1, temperature=0, allowed_token_ids=among)[0]["token_ids"][0])


def sample(engine: Engine, prompt: Tokens, settings: Mapping[str, Any]) -> list[tuple[str, int]]:
    """Each reply's text and number of tokens."""
    choices = engine.post(COMPLETIONS, {"prompt": prompt, "return_token_ids": True, **settings})
    return [(choice["text"], len(choice["token_ids"])) for choice in _in_order(choices["choices"])]


def sample_live(
    engine: Engine, prompt: Tokens, settings: Mapping[str, Any], on_text: Callable[[str], None]
) -> tuple[str, int]:
    """As `sample`, for one reply, whose text is passed on as it arrives."""
    pending = b""

    def on_read(data: bytes) -> None:
        nonlocal pending
        lines, _, pending = (pending + data).rpartition(b"\n")
        on_text(parse_stream([(0, lines + b"\n")]).text)

    request = {"prompt": prompt, "return_token_ids": True, "stream": True, **settings}
    if (reply := parse_stream(*engine.send(COMPLETIONS, request, on_read=on_read))).error:
        raise RequestFailed(engine, COMPLETIONS, reply.error)
    return reply.text, len(reply.token_ids)


def classify(engine: Engine, inputs: Sequence[Tokens] | Sequence[str], *, logits: bool) -> list[list[float]]:
    """For each input, each label's logit or probability."""
    request = {"input": inputs, "use_activation": not logits, "truncate_prompt_tokens": -1}
    return [row["probs"] for row in _in_order(engine.post("/classify", request)["data"])]


def score_pairs(engine: Engine, query: str, texts: Sequence[str], half: int) -> list[float]:
    """A cross-encoder's logit for the query beside each text. Each of the two is cut to `half` tokens."""
    request = {"queries": query, "documents": texts, "use_activation": False, "truncate_prompt_tokens": -1}
    request |= {"max_tokens_per_query": half, "max_tokens_per_doc": half}
    return [row["score"] for row in _in_order(engine.post("/score", request)["data"])]


def _complete(engine: Engine, prompts: Sequence[Tokens], max_tokens: int, **settings: Any) -> list[dict[str, Any]]:
    request = {"max_tokens": max_tokens, "return_token_ids": True, **settings}
    answers = (engine.post(COMPLETIONS, {"prompt": batch, **request}, s) for batch, s in _batches(engine, prompts))
    return [choice for answer in answers for choice in _in_order(answer["choices"])]


def _batches(engine: Engine, prompts: Sequence[Tokens]) -> Iterator[tuple[Sequence[Tokens], float]]:
    """Each with its seconds. The referee gets far longer than the engine whose reply it rates, which may be faster."""
    size = max(1, min(PROMPTS_IN_A_REQUEST, TOKENS_IN_A_REQUEST // max(map(len, prompts), default=1)))
    for batch in (prompts[start : start + size] for start in range(0, len(prompts), size)):
        yield batch, max(engine.request_timeout_s, LEAST_TIMEOUT_S) * max(len(batch), 8)


def _in_order(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: row["index"])
