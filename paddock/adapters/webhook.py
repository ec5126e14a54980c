"""The operator's webhook. Its URL is often a secret itself, so no message holds more than its host."""

import hmac
import os
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from paddock.domain.errors import PlatformFault

URL, SECRET = "PADDOCK_WEBHOOK_URL", "PADDOCK_WEBHOOK_SECRET"
_TIMEOUT = {"timeout": dict.fromkeys(("connect", "read", "write", "pool"), 10)}


@dataclass(frozen=True)
class Webhook:
    host: str
    url: str = field(repr=False)
    secret: str | None = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self | None:
        if not (url := os.environ.get(URL, "").strip()):
            return None
        try:
            if (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return cls(parts.hostname, url, os.environ.get(SECRET) or None)
        except ValueError:
            pass
        raise PlatformFault(f"{URL} must be a URL that starts with https:// or http://.")

    def post(self, body: bytes) -> None:
        import httpx

        headers = {"Content-Type": "application/json"}
        if self.secret:
            headers["X-Paddock-Signature"] = f"sha256={hmac.digest(self.secret.encode(), body, 'sha256').hex()}"
        try:
            # The transport alone, because a client would log the URL.
            with httpx.HTTPTransport() as transport:
                request = httpx.Request("POST", self.url, content=body, headers=headers, extensions=_TIMEOUT)
                if (response := transport.handle_request(request)).is_success:
                    return
            cause = f"it answered {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
        raise PlatformFault(f"The webhook at {self.host} did not accept a notice: {cause}. It is sent again later.")
