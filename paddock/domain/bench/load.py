"""The requests of a run, and when each is due."""

import json
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from paddock.domain.bench.endpoint import Api
from paddock.domain.workload import Prompt


@dataclass(frozen=True)
class Load:
    """What a run sends. Without a `rate` in requests a second, the loop is closed. None in `extra` drops a field."""

    model: str
    requests: int
    max_tokens: int
    concurrency: int
    rate: float | None = None
    warm_up: int = 0
    seed: int = 0
    timeout_s: float = 600
    extra: Mapping[str, Any] = field(default_factory=dict)

    def body(self, api: Api, prompt: Prompt) -> bytes:
        """A request's JSON. It has only OpenAI's own fields, since some servers refuse any other."""
        messages = [message.model_dump() for message in prompt.messages]
        fields = {
            "model": self.model,
            **({"messages": messages} if api == "chat" else {"prompt": prompt.text}),
            "max_tokens": self.max_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            **self.extra,
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None}).encode()

    def due_s(self) -> list[float] | None:
        """When each request is due, in a Poisson process that starts with the first. None in a closed loop."""
        if self.rate is None:
            return None
        chance = random.Random(self.seed)
        return list(accumulate((chance.expovariate(self.rate) for _ in range(self.requests - 1)), initial=0.0))
