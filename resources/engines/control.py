"""Untimed requests to an engine that runs unpatched code."""

from collections.abc import Sequence
from typing import Any

import httpx

from domain.errors import PlatformFault
from resources.engines.engine import MODEL_NAME, Engine, log_tail

Tokens = tuple[int, ...]


def tokenize_chat(engine: Engine, messages: Sequence[dict[str, str]]) -> Tokens:
    return tuple(_post(engine, "/tokenize", {"messages": messages})["tokens"])


def tokenize_text(engine: Engine, text: str) -> Tokens:
    return tuple(_post(engine, "/tokenize", {"prompt": text})["tokens"])


def greedy_replies(engine: Engine, prompts: Sequence[Tokens], max_tokens: int) -> list[tuple[Tokens, bool]]:
    """Each reply's tokens, and whether it ended by itself. They are written as one batch."""
    request = {"prompt": prompts, "max_tokens": max_tokens, "temperature": 0, "return_token_ids": True}
    choices = _post(engine, "/v1/completions", request, len(prompts))["choices"]
    ordered = sorted(choices, key=lambda choice: choice["index"])
    return [(tuple(choice["token_ids"]), choice["finish_reason"] == "stop") for choice in ordered]


def teacher_force(engine: Engine, prompt: Tokens, reply: Tokens) -> list[tuple[float, float]]:
    """For each token of the reply: its logprob, and that of the best token in its place."""
    request = {"prompt": [*prompt, *reply], "max_tokens": 1, "temperature": 0, "prompt_logprobs": 1}
    positions = _post(engine, "/v1/completions", request)["choices"][0]["prompt_logprobs"][len(prompt) :]
    return [
        (position[str(token)]["logprob"], max(option["logprob"] for option in position.values()))
        for token, position in zip(reply, positions, strict=True)
    ]


def _post(engine: Engine, route: str, request: dict[str, Any], requests: int = 1) -> Any:
    try:
        with engine.socket() as socket, httpx.Client(transport=httpx.HTTPTransport(uds=socket, verify=False)) as client:
            timeout = engine.request_timeout_s * requests
            response = client.post(f"http://engine{route}", json={"model": MODEL_NAME, **request}, timeout=timeout)
    except (httpx.HTTPError, OSError) as error:
        raise PlatformFault(f"The baseline did not answer {route}: {error!r}\n{log_tail(engine.log())}") from error
    if response.is_error:
        raise PlatformFault(f"The baseline answered {route} with HTTP {response.status_code}: {response.text[:300]}")
    return response.json()
