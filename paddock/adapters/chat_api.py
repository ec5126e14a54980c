"""A chat model at an OpenAI-compatible URL."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from paddock.domain.bench.endpoint import read_endpoint
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.text import printable

TIMEOUT_S = 300
_BUSY = (429, 503)


class Completed(NamedTuple):
    """The counts are 0 where the server gives none."""

    text: str
    is_cut: bool
    input_tokens: int
    output_tokens: int


def complete(url: str, key_env: str | None, body: Mapping[str, object], timeout_s: float = TIMEOUT_S) -> Completed:
    """The answer to a request for a chat completion. `Refused` if the server will not take it."""
    import httpx

    endpoint, key = read_endpoint(url, "chat"), os.environ.get(key_env, "").strip() if key_env else ""
    where = endpoint.url("chat")
    if key_env and not (key and key.isascii() and key.isprintable()):
        raise PlatformFault(f"{key_env} holds no key for {where}. Set it where Paddock runs.")
    address = f"{endpoint.base.scheme}://{endpoint.base.netloc}{endpoint.route('chat')}"
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        deadline = time.monotonic() + timeout_s
        while (response := httpx.post(address, json=body, headers=headers, timeout=timeout_s)).status_code in _BUSY:
            if (wait_s := _retry_after_s(response.headers)) is None or time.monotonic() + wait_s > deadline:
                break
            time.sleep(wait_s)
    except httpx.HTTPError as error:
        raise PlatformFault(f"Cannot reach {where}: {error or type(error).__name__}.") from None
    if response.status_code == 400 and "max_tokens" in body and "max_completion_tokens" in response.text:
        # OpenAI's newer models take only this name, which some other servers ignore.
        renamed = {name.replace("max_tokens", "max_completion_tokens"): value for name, value in body.items()}
        return complete(url, key_env, renamed, timeout_s)
    if not response.is_success:
        said = printable((response.text.replace(key, "[key]") if key else response.text)[:300])
        kind = Refused if response.status_code in (400, 413, 422) else PlatformFault
        raise kind(f"{where} answered {response.status_code}: {said}")
    try:
        choice, usage = (whole := response.json())["choices"][0], whole.get("usage") or {}
        answer, ending = choice["message"]["content"], choice.get("finish_reason")
        counts = [int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens")]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PlatformFault(f"{where} did not answer with a chat completion.") from None
    if ending in ("abort", "error"):
        raise PlatformFault(f"{where} broke off its answer.")
    return Completed(answer if isinstance(answer, str) else "", ending == "length", *counts)


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    """The wait that the server asks for, in seconds or by a date. It is never quite none."""
    with suppress(ValueError):
        return max(0.1, float(headers.get("retry-after", "")))
    with suppress(ValueError):
        return max(0.1, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
