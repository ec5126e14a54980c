"""Fetches a file that a stranger named, from allowed hosts only, within limits of size and time."""

import asyncio
from collections.abc import Callable

import httpx

from paddock.domain.errors import Refused

FETCH_SECONDS, MOST_REDIRECTS = 20, 3


def fetch(url: str, check_url: Callable[[str], None], most_bytes: int) -> bytes:
    """`check_url` sees each URL before it is asked. No message quotes a path, which may hold a secret."""
    try:
        return asyncio.run(asyncio.wait_for(_get(url, check_url, most_bytes), FETCH_SECONDS))
    except TimeoutError:
        raise Refused(f"The file did not arrive within {FETCH_SECONDS} s.") from None
    except (httpx.HTTPError, httpx.InvalidURL, OverflowError, UnicodeError) as error:
        cause = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
        raise Refused(f"The request failed: {cause}.") from None


async def _get(url: str, check_url: Callable[[str], None], most_bytes: int) -> bytes:
    check_url(url)
    # The bytes are taken as they come, since compressed ones could unpack to any size.
    async with httpx.AsyncClient(headers={"Accept-Encoding": "identity"}, timeout=None) as client:
        for _ in range(MOST_REDIRECTS + 1):
            async with client.stream("GET", url) as response:
                if response.next_request is None:
                    return await _body(response, most_bytes)
                target = response.next_request.url
            try:
                check_url(url := str(target))
            except Refused:
                raise Refused(f"It redirects to {target.scheme}://{target.host:.100}, which is not allowed.") from None
    raise Refused(f"It redirects more than {MOST_REDIRECTS} times.")


async def _body(response: httpx.Response, most_bytes: int) -> bytes:
    if response.status_code != 200:
        raise Refused(f"The host answered with status {response.status_code}.")
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Refused("The host sent it compressed, though it was asked not to.")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > most_bytes:
            raise Refused(f"The file is over the limit of {most_bytes / 1e6:.0f} MB.")
    return bytes(body)
