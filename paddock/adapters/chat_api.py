"""A chat model at an OpenAI-compatible URL."""

import os
from collections.abc import Mapping, Sequence

from paddock.domain.bench.endpoint import read_endpoint
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.text import printable

TIMEOUT_S = 300


def complete(url: str, model: str, key_env: str | None, messages: Sequence[Mapping[str, str]]) -> str:
    """The model's greedy answer. `Refused` if the server will not take this chat, or the answer was cut short."""
    import httpx

    endpoint, key = read_endpoint(url, "chat"), os.environ.get(key_env, "").strip() if key_env else ""
    where = endpoint.url("chat")
    if key_env and not (key and key.isascii() and key.isprintable()):
        raise PlatformFault(f"{key_env} holds no key for {where}. Set it where Paddock runs.")
    address = f"{endpoint.base.scheme}://{endpoint.base.netloc}{endpoint.route('chat')}"
    body, headers = {"model": model, "messages": messages, "temperature": 0}, {"Authorization": f"Bearer {key}"}
    try:
        response = httpx.post(address, json=body, headers=headers if key else {}, timeout=TIMEOUT_S)
    except httpx.HTTPError as error:
        raise PlatformFault(f"Cannot reach {where}: {error or type(error).__name__}.") from None
    if not response.is_success:
        said = printable((response.text.replace(key, "[key]") if key else response.text)[:300])
        kind = Refused if response.status_code in (400, 413, 422) else PlatformFault
        raise kind(f"{where} answered {response.status_code}: {said}")
    try:
        choice = response.json()["choices"][0]
        answer, is_cut = choice["message"]["content"], choice.get("finish_reason") == "length"
    except (ValueError, LookupError, TypeError):
        raise PlatformFault(f"{where} did not answer with a chat completion.") from None
    if is_cut:
        raise Refused(f"The answer of {where} was cut short.")
    return answer if isinstance(answer, str) else ""
