"""Reads any OpenAI-compatible server's stream, for `paddock bench` and for the judge."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import Any

from pydantic_core import from_json

from paddock.domain.message import assembled, is_thinking, joined, reasoning_of
from paddock.domain.stream import DONE, Read, Reply, events
from paddock.domain.text import printable

MAX_TOKENS = 1_000_000
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
# Servers have many words for a good end (stop, eos_token, end_turn), so it is the bad ones that are listed.
_CUT_SHORT = re.compile("abort|cancel|error|fail|filter|insufficient|interrupt|safety|time.?out", re.IGNORECASE)
# No model writes a token in 0.05 ms, and none sends four chunks at a time.
_LEAST_GAP_MS, _BURST = 0.05, 4


@dataclass(frozen=True)
class Answer:
    """One streamed reply. It failed if it has an `error`.

    It `is_estimated` if uncounted tokens were shared among chunks by their text's length, and `is_buffered` if they
    were held back on the way, and arrived together.
    """

    token_ms: list[float]
    e2e_ms: float | None
    text: str
    prompt_tokens: int | None
    output_tokens: int
    finish_reason: str | None
    error: str | None
    is_estimated: bool
    cached_tokens: int | None = None
    is_buffered: bool = False


@dataclass
class _Chunks:
    """A stream's chunks so far. `counts` holds, by position, the token counts that the server gave."""

    times: list[float] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    counts: dict[int, int] = field(default_factory=dict)
    has_reasoning: bool = False
    finish_reason: str | None = None
    is_done: bool = False
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int = 0
    cached_tokens: int | None = None
    token_ids: list[Any] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)
    deltas: list[Any] = field(default_factory=list)


def read_answer(reads: Sequence[Read], error: str | None = None) -> Answer:
    """The reply in a stream. If the transport failed with `error`, what arrived before that is kept."""
    return _answer(reads, error, _Chunks())


def parse_stream(reads: Sequence[Read], error: str | None = None) -> Reply:
    """The same reply as evidence, with the token ids and logprobs that the server named, and all its chunks timed."""
    answer = _answer(reads, error, chunks := _Chunks())
    ids = list(takewhile(lambda token: type(token) is int and 0 <= token < 2**31, chunks.token_ids))
    logprobs = list(takewhile(lambda value: type(value) in (int, float) and abs(value) < 1e9, chunks.logprobs))
    is_sound = (len(ids), len(logprobs)) == (len(chunks.token_ids), len(chunks.logprobs))
    is_counted = chunks.prompt_tokens is not None and chunks.output_tokens is not None
    try:
        message = assembled(chunks.deltas)
    except MALFORMED:
        message, is_sound = assembled(()), False
    return Reply(
        message=message if message.calls or message.reasoning else None,
        token_ids=ids,
        token_ms=answer.token_ms,
        text=answer.text,
        finish_reason=answer.finish_reason,
        e2e_ms=chunks.times[-1] if chunks.times else 0.0,
        error=answer.error if is_sound else "the stream held a malformed token id, logprob or message",
        usage=(chunks.prompt_tokens, chunks.output_tokens) if is_counted else None,
        cached_tokens=answer.cached_tokens,
        logprobs=logprobs,
    )


def _answer(reads: Sequence[Read], error: str | None, chunks: _Chunks) -> Answer:
    error = _gather(reads, chunks) or error
    counts, is_estimated = _token_counts(chunks)
    token_ms = chunks.times
    if counts is not None:
        token_ms = [arrived for arrived, count in zip(chunks.times, counts, strict=True) for _ in range(count)]
    return Answer(
        token_ms=token_ms,
        e2e_ms=(token_ms or chunks.times)[-1] if chunks.times else None,
        text="".join(chunks.texts).encode(errors="replace").decode(),
        prompt_tokens=chunks.prompt_tokens,
        output_tokens=chunks.output_tokens or len(token_ms),
        finish_reason=chunks.finish_reason,
        error=error or _failure(reads, chunks, bool(token_ms)),
        is_estimated=is_estimated,
        cached_tokens=chunks.cached_tokens,
        is_buffered=_is_buffered(token_ms, chunks.times),
    )


def _failure(reads: Sequence[Read], chunks: _Chunks, has_tokens: bool) -> str | None:
    """Why a stream that reported no error is still no whole reply."""
    if not chunks.finish_reason and not chunks.is_done:
        start = b"".join(data for _, data in reads)[:120].lstrip()
        is_stream = chunks.times or not start or start.startswith((b"data:", b":", b"event:", b"id:"))
        return "the stream ended before the reply did" if is_stream else f"the reply is not a stream: {_shown(start)}"
    if _CUT_SHORT.search(chunks.finish_reason or ""):
        return f'the server cut the reply short, with the finish reason "{chunks.finish_reason}"'
    # One empty chunk can stand for the end token, but not for a whole reply that the usage claims.
    if not has_tokens or (chunks.texts == [""] and not chunks.counts and (chunks.output_tokens or 0) > 1):
        return "the reply held no token" + ", but for reasoning that was not sent" * bool(chunks.reasoning_tokens)
    return None


def _is_buffered(token_ms: Sequence[float], chunk_ms: Sequence[float]) -> bool:
    if len(token_ms) < _BURST:
        return False
    return token_ms[-1] - token_ms[0] < _LEAST_GAP_MS * len(token_ms) or len(chunk_ms) >= _BURST * len(set(chunk_ms))


def _gather(reads: Sequence[Read], chunks: _Chunks) -> str | None:
    """The error that the stream held, if any. This runs for each token, so the common case calls nothing of ours."""
    times, texts = chunks.times, chunks.texts
    for arrived, data in events(reads):
        if data == DONE:
            chunks.is_done = True
            continue
        try:
            try:
                event = from_json(data)
            except ValueError:
                # Slower, but it takes half a surrogate pair, which a token can be.
                event = json.loads(data)
            choices = event.get("choices")
            if problem := event.get("error") or (choices[0].get("error") if choices else _bare_error(event)):
                said = problem.get("message", problem) if isinstance(problem, dict) else problem
                return f"the server reported: {printable(str(said))[:300]}"
            count = _note_usage(usage, chunks) if (usage := event.get("usage")) else None
            if not choices:
                # SGLang gives a chat's token ids only at its end.
                chunks.token_ids += ((event.get("sglext") or {}).get("output_ids") or [()])[0]
                continue
            choice = choices[0]
            if delta := choice.get("delta"):
                chunks.deltas.append(delta)
            text = choice.get("text") or "" if delta is None else delta.get("content") or _other_text(delta, chunks)
            if type(text) is not str:
                chunks.has_reasoning = chunks.has_reasoning or any(map(is_thinking, text))
                text = joined(text)
            if logprobs := choice.get("logprobs"):
                chunks.logprobs += logprobs.get("token_logprobs") or ()
                count = list.__len__(logprobs.get("content") or logprobs.get("tokens") or []) or count
            if tokens := choice.get("token_ids"):
                count = list.__len__(tokens)
                chunks.token_ids += tokens
            if finish_reason := choice.get("finish_reason"):
                chunks.finish_reason = printable(finish_reason)[:40]
            elif not text and not count and delta and delta.get("role"):
                continue
        except MALFORMED:
            return f"the stream held a malformed event: {_shown(data)}"
        if count:
            chunks.counts[len(times)] = count
        times.append(arrived)
        texts.append(text)
    return None


def _bare_error(event: Any) -> Any:
    """The error that an event with no choices is, for a server that does not put it under `error`."""
    is_error = "error" in (event.get("object"), event.get("type")) or ("code" in event and "message" in event)
    return event if is_error else event.get("detail")


def _other_text(delta: Any, chunks: _Chunks) -> Any:
    if reasoning := reasoning_of(delta):
        chunks.has_reasoning = True
        return reasoning
    called = [call.get("function") or {} for call in delta.get("tool_calls") or ()]
    called += [delta.get("function_call") or {}]
    return delta.get("refusal") or "".join((each.get("name") or "") + (each.get("arguments") or "") for each in called)


def _note_usage(usage: Any, chunks: _Chunks) -> int | None:
    """The tokens since the last usage, for a server that sends one with each chunk."""
    before, total = chunks.output_tokens, _count(usage.get("completion_tokens"), MAX_TOKENS)
    chunks.prompt_tokens = _count(usage.get("prompt_tokens"), 2**31) or chunks.prompt_tokens
    if (cached := (usage.get("prompt_tokens_details") or {}).get("cached_tokens")) is not None:
        chunks.cached_tokens = _count(cached, 2**31)
    details = usage.get("completion_tokens_details") or {}
    chunks.reasoning_tokens = _count(details.get("reasoning_tokens"), MAX_TOKENS) or 0
    if total is None or total < (before or 0):
        return None
    chunks.output_tokens = total
    return total - (before or 0) if before or not chunks.times else None


def _count(value: Any, most: int) -> int | None:
    if value is not None and (type(value) is not int or not 0 <= value <= most):
        raise ValueError
    return value


def _token_counts(chunks: _Chunks) -> tuple[list[int] | None, bool]:
    """Each chunk's tokens, or None if each has one, and whether that is an estimate."""
    texts = chunks.texts
    # Reasoning that was not streamed is in the usage, but in no chunk.
    claimed = (chunks.output_tokens or 0) - (0 if chunks.has_reasoning else chunks.reasoning_tokens)
    if not chunks.counts and claimed <= len(texts) and all(texts):
        return None, False
    counts = [chunks.counts.get(at, int(bool(text))) for at, text in enumerate(texts)]
    # An empty chunk before the first token only keeps the stream alive. One that ends it stands for the end token.
    first = next((at for at, count in enumerate(counts) if count), 0)
    missing, blank = max(claimed - sum(counts), 0), [at for at in range(first, len(counts)) if not counts[at]]
    blank = [*blank[-1:], *blank[:-1]] if chunks.finish_reason == "stop" else blank
    # A special token has no text, nor has the start of a character. The last may have no chunk either.
    if missing <= len(blank) + (chunks.finish_reason == "stop") or not any(texts):
        for at in blank[:missing]:
            counts[at] = 1
        return counts, False
    ends = list(accumulate(map(len, texts), initial=0))
    shares = [round(missing * end / ends[-1]) for end in ends]
    return [count + shares[at + 1] - shares[at] for at, count in enumerate(counts)], True


def _shown(data: bytes) -> str:
    return printable(data[:120].decode(errors="replace"))
