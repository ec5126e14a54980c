"""The requests of a run, and when each is due."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from pydantic_core import to_json

from paddock.domain.bench.endpoint import Api
from paddock.domain.frozen import sha256
from paddock.domain.traffic.request import Request, with_opening

_MOST_DOUBLINGS, _MOST_HALVINGS = 10, 4


@dataclass(frozen=True)
class Load:
    """What a run sends: at a `rate` a second, at a `speed` times the traffic's own, or else in a closed loop.

    A request's own settings win over `max_tokens`, and `extra` wins over both. None in `extra` drops a field.
    Unless it `reuses_cache`, it `sends_salt`, and with `tags_text` also begins each prompt with a tag of its own.
    Unless it `sends_ids`, a prompt of token ids is sent as their text.
    """

    model: str
    requests: int
    max_tokens: int
    concurrency: int
    rate: float | None = None
    warm_up: int = 0
    seed: int = 0
    timeout_s: float = 600
    extra: Mapping[str, Any] = field(default_factory=dict)
    speed: float | None = None
    burstiness: float = 1
    reuses_cache: bool = False
    sends_salt: bool = True
    tags_text: bool = False
    sends_ids: bool = True

    def body(self, api: Api, request: Request, cache_salt: str = "") -> bytes:
        """A request's JSON. Unless more is asked for it has only OpenAI's own fields, as some servers refuse others."""
        asked = {"messages": request.messages} if api == "chat" else {"prompt": request.token_ids or request.text}
        fields = self._fields(request, asked, cache_salt)
        # The standard library would hold up every stream while it wrote a long list of numbers.
        return to_json(fields) if request.token_ids else json.dumps(fields).encode()

    def reply_tokens(self, request: Request) -> tuple[int, float]:
        """The fewest and the most tokens that a request asks for."""
        fields = self._fields(request, {}, "")
        most = fields.get("max_completion_tokens", fields.get("max_tokens"))
        if not isinstance(most, int) or most < 1:
            return 0, math.inf
        return most if fields.get("ignore_eos") and not fields.get("stop") else 0, most

    def _fields(self, request: Request, prompt: Mapping[str, Any], cache_salt: str) -> dict[str, Any]:
        fields = {
            "model": self.model,
            **prompt,
            "max_tokens": None if "max_completion_tokens" in request.settings else self.max_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            **request.settings,
            "cache_salt": f"{cache_salt}{request.settings.get('cache_salt', '')}" or None,
        }
        if request.output_length:
            fields |= {"max_tokens": request.output_length, "max_completion_tokens": None, "ignore_eos": True}
        return {name: value for name, value in (fields | dict(self.extra)).items() if value is not None}

    def due_s(self, times_s: Sequence[float] = ()) -> list[float] | None:
        """When each request is due, from the first."""
        if self.rate is None:
            return [time_s / self.speed for time_s in times_s[: self.requests]] if self.speed else None
        return gaps_due_s(self.requests, self.rate, self.burstiness, random.Random(self.seed))


def tagged(request: Request, salt: str) -> Request:
    """The chat with a few tokens before it, so that it shares no prefix with one under another salt."""
    return request.but(messages=with_opening(request.messages, f"[{sha256(salt.encode())[:6]}] "))


def gaps_due_s(count: int, rate: float, burstiness: float, chance: random.Random) -> list[float]:
    """Times of arrival at a rate. The gaps are gamma: Poisson's if `burstiness` is 1."""
    gaps = (chance.gammavariate(burstiness, 1 / rate / burstiness) for _ in range(count - 1))
    return list(accumulate(gaps, initial=0.0))


def next_rate(met: Mapping[float, bool], within: float = 0.05) -> float | None:
    """The rate to try after those that `met` an objective or not: doubled, halved, or bisected. None ends it."""
    good, bad = [rate for rate in met if met[rate]], [rate for rate in met if not met[rate]]
    if not bad:
        return 2 * max(good) if len(met) <= _MOST_DOUBLINGS else None
    if not good:
        return min(bad) / 2 if len(met) <= _MOST_HALVINGS else None
    return (max(good) + min(bad)) / 2 if min(bad) > (1 + within) * max(good) else None
