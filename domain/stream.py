"""A streamed completion, rebuilt from the bytes that arrived and when. The server is not trusted."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from domain.frozen import Frozen
from domain.text import printable

Read = tuple[float, bytes]
"""Milliseconds since the request was sent, and the bytes that arrived then."""


class Reply(Frozen):
    token_ids: tuple[int, ...] = ()
    token_ms: tuple[float, ...] = ()
    text: str = ""
    finish_reason: str | None = None
    e2e_ms: float = 0.0
    error: str | None = None

    @property
    def ttft_ms(self) -> float:
        return self.token_ms[0] if self.token_ms else self.e2e_ms

    @property
    def itl_ms(self) -> list[float]:
        """The gap before each token after the first. Tokens that arrive together share their gap."""
        gaps: list[float] = []
        previous = self.ttft_ms
        for arrived, tokens in groupby(self.token_ms[1:]):
            count = len(list(tokens))
            gaps += [(arrived - previous) / count] * count
            previous = arrived
        return gaps


def parse_stream(reads: Sequence[Read], error: str | None = None) -> Reply:
    """`error` is how the transport failed, if it did. What arrived before that is kept."""
    ids: list[int] = []
    times: list[float] = []
    texts: list[str] = []
    finish_reason, last = None, 0.0
    try:
        for arrived, data in _events(reads):
            for tokens, text, finish in _choices(data):
                ids += tokens
                times += [arrived] * len(tokens)
                texts.append(text)
                finish_reason = finish or finish_reason
                last = arrived if tokens or text or finish else last
    except ValueError as problem:
        error = printable(str(problem))[:300]
    if error is None and finish_reason is None:
        error = "the stream ended before the reply did"
    text = "".join(texts).encode(errors="replace").decode()
    return Reply(
        token_ids=tuple(ids), token_ms=tuple(times), text=text, finish_reason=finish_reason, e2e_ms=last, error=error
    )


def _events(reads: Sequence[Read]) -> Iterator[tuple[float, bytes]]:
    """An event split across reads has arrived when its last byte has."""
    pending = b""
    for arrived, data in reads:
        *lines, pending = (pending + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (payload := line[5:].strip()) != b"[DONE]":
                yield arrived, payload


def _choices(data: bytes) -> Iterator[tuple[list[int], str, str | None]]:
    malformed = ValueError(f"the stream held a malformed event: {data[:120].decode(errors='replace')}")
    try:
        event: Any = json.loads(data)
    except (ValueError, RecursionError):
        raise malformed from None
    if isinstance(event, dict) and (problem := event.get("error")):
        raise ValueError(f"the engine reported: {problem.get('message') if isinstance(problem, dict) else problem}")
    if not isinstance(event, dict) or not isinstance(choices := event.get("choices", []), list):
        raise malformed
    for choice in choices:
        if not isinstance(choice, dict):
            raise malformed
        tokens, text, finish = choice.get("token_ids") or [], choice.get("text") or "", choice.get("finish_reason")
        if not isinstance(tokens, list) or any(type(token) is not int or not 0 <= token < 2**31 for token in tokens):
            raise malformed
        if not isinstance(text, str) or not isinstance(finish, str | None):
            raise malformed
        yield tokens, text, printable(finish)[:40] if finish else None
