"""HTTP to one registry: authentication, redirects, retries, and failures put into words."""

import json
import random
import re
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from time import sleep
from typing import TypeVar

import httpx

from paddock.adapters.images.blobs import Chunks
from paddock.adapters.images.credentials import Credential, find_credential, how_to_give_credential
from paddock.adapters.images.documents import DOCKER_HUB
from paddock.domain.errors import PlatformFault

_T = TypeVar("_T")

_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 120
Scopes = tuple[str, ...]

# A registry may hash or move a whole layer before it answers an upload.
_UPLOAD_TIMEOUT = httpx.Timeout(600, connect=10)
_TIMEOUT = httpx.Timeout(30, connect=10)
_MAX_REDIRECTS = 5
_MAX_DOCUMENT_BYTES = 4 << 20


class Transient(PlatformFault):
    """A fault that is worth a retry. `retry_after` is the Retry-After header: seconds or a date."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.wait_s = _seconds(retry_after)


def patiently(action: Callable[[], _T], attempts: int = 6) -> _T:
    for attempt in range(attempts - 1):
        try:
            return action()
        except Transient as fault:
            if fault.wait_s > _LONGEST_PAUSE_S:
                raise PlatformFault(f"{fault} It asks for a pause of {fault.wait_s:.0f} s.") from None
            sleep(max(fault.wait_s, _FIRST_PAUSE_S * 2**attempt * random.uniform(1, 1.5)))
    return action()


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0


class Connection:
    """An HTTP session with a registry. Only the configured one is `ours`, and gets the environment's credential."""

    def __init__(self, host: str, *, plain_http: bool, ours: bool) -> None:
        self.host, self._plain_http, self._ours = host, plain_http, ours
        api_host = "registry-1.docker.io" if host == DOCKER_HUB else host
        self.url = httpx.URL(f"{'http' if plain_http else 'https'}://{api_host}/v2/")
        self._scheme = ""
        self._challenge: dict[str, str] = {}
        self._tokens: dict[Scopes, str] = {}

    @contextmanager
    def request(
        self,
        method: str,
        url: httpx.URL,
        scopes: Scopes,
        expected: Collection[int],
        headers: Mapping[str, str] | None = None,
        body: Chunks | None = None,
    ) -> Iterator[httpx.Response]:
        """Sends a request once, and yields the unread response. A failure that is worth a retry raises Transient."""
        try:
            for renewed in (False, True):
                authorization = self._authorization(scopes) if _origin(url) == _origin(self.url) else None
                with closing(self._send(method, url, authorization, headers or {}, body)) as response:
                    if response.status_code in expected:
                        yield response
                        return
                    if renewed or response.status_code != 401 or _origin(response.url) != _origin(self.url):
                        raise self._failure(response, scopes, _origin(self.url))
                    self._scheme, self._challenge = _parse_challenge(response)
                    self._tokens.pop(scopes, None)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unreachable(error) from None

    def read(self, response: httpx.Response) -> bytes:
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > _MAX_DOCUMENT_BYTES:
                raise PlatformFault(f"{self.host} sent a document of over 4 MiB. Check that it is an OCI registry.")
        return bytes(data)

    @cached_property
    def _client(self) -> httpx.Client:
        try:
            client = httpx.Client()
        except OSError as error:
            raise PlatformFault(f"The TLS certificates cannot be loaded: {error}. Check SSL_CERT_FILE.") from None
        weakref.finalize(self, client.close)
        return client

    def _send(
        self, method: str, url: httpx.URL, authorization: str | None, headers: Mapping[str, str], body: Chunks | None
    ) -> httpx.Response:
        # A streamed upload gives no length, and neither does the request that ends it.
        is_streamed = method in ("PATCH", "PUT") and "Content-Length" not in headers
        is_large = is_streamed or int(headers.get("Content-Length", 0)) > _MAX_DOCUMENT_BYTES
        trusted, timeout = _origin(url), (_UPLOAD_TIMEOUT if is_large else _TIMEOUT).as_dict()
        for _ in range(_MAX_REDIRECTS + 1):
            sent = {"User-Agent": "paddock", **headers}
            if authorization and _origin(url) == trusted:
                sent["Authorization"] = authorization
            content = body() if body else None
            request = httpx.Request(method, url, headers=sent, content=content, extensions={"timeout": timeout})
            response = self._client.send(request, stream=True)
            if not response.has_redirect_location:
                return response
            response.close()
            url = url.join(response.headers["Location"])
        raise PlatformFault(f"The registry {self.host} redirects in a circle. Check the proxy in front of it.")

    def _credential(self) -> Credential | None:
        return find_credential(self.host, self._ours)

    def _basic(self) -> str | None:
        return f"Basic {credential.encoded}" if (credential := self._credential()) else None

    def _authorization(self, scopes: Scopes) -> str | None:
        if self._scheme != "bearer":
            return self._basic() if self._scheme == "basic" else None
        token = self._tokens[scopes] = self._tokens.get(scopes) or self._fetch_token(scopes)
        return f"Bearer {token}"

    def _fetch_token(self, scopes: Scopes) -> str:
        realm = httpx.URL(self._challenge.get("realm", ""))
        if realm.scheme != "https" and not (self._plain_http and realm.scheme == "http"):
            raise PlatformFault(f"The registry {self.host} names a token service without TLS. Give it an https realm.")
        service = [("service", self._challenge["service"])] if "service" in self._challenge else []
        url = realm.copy_merge_params((*service, *(("scope", scope) for scope in scopes)))
        with closing(self._send("GET", url, self._basic(), {}, None)) as response:
            if response.status_code != 200:
                raise self._failure(response, scopes, _origin(realm))
            try:
                answer = json.loads(self.read(response))
                token = answer.get("token") or answer.get("access_token")
            except (ValueError, AttributeError):
                token = None
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise PlatformFault(f"{_origin(realm)} sent no token for {self.host}. Check the registry's token realm.")
        return token

    def _failure(self, response: httpx.Response, scopes: Scopes, trusted: str) -> PlatformFault:
        status, origin = response.status_code, _origin(response.url)
        answer = f"{origin} answered {status}{self._explanation(response)}"
        if status in (408, 429) or status >= 500:
            message = f"The registry {self.host} is overloaded or failing: {answer}. Try again later."
            return Transient(message, response.headers.get("Retry-After", ""))
        if status not in (401, 403):
            return PlatformFault(
                f"The registry {self.host} refused {response.request.method} {response.url.path}: {answer}. "
                "Check that it is an OCI registry, that the repository exists, and whether it needs TLS."
            )
        if origin != trusted:
            return PlatformFault(
                f"The registry {self.host} points to another address, which gets no credential: {answer}. "
                "Check the registry's own address and its storage."
            )
        _, name, actions = scopes[0].split(":")
        access = f"{'push to' if 'push' in actions else 'pull from'} {self.host}/{name}"
        if (credential := self._credential()) is None:
            way_out = how_to_give_credential(self.host, self._ours)
            return PlatformFault(f"There is no credential to {access}, and {answer}. {way_out}")
        if status == 403 or "insufficient_scope" in response.headers.get("WWW-Authenticate", ""):
            return PlatformFault(
                f"The credential in {credential.origin} has no right to {access}: {answer}. "
                "Grant that right, and check that the repository exists."
            )
        return PlatformFault(f"{self.host} refused the credential in {credential.origin}: {answer}. Correct it.")

    def _explanation(self, response: httpx.Response) -> str:
        try:
            error = json.loads(self.read(response))["errors"][0]
            return f" ({self._without_secrets(str(error.get('message') or error['code']))[:200]})"
        except (ValueError, LookupError, TypeError, AttributeError):
            return ""

    def _unreachable(self, error: Exception) -> PlatformFault:
        cause = self._without_secrets(str(error)).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ConnectError) and "[SSL" in cause and "EOF" not in cause:
            otherwise = " If it has no TLS, set plain_http under [registry] in paddock.toml." if self._ours else ""
            return PlatformFault(
                f"TLS to the registry {self.host} failed: {cause}. "
                f"If a private authority signed its certificate, add that to the file in SSL_CERT_FILE.{otherwise}"
            )
        return Transient(f"The registry {self.host} is unreachable: {cause}. Check its address, and that it runs.")

    def _without_secrets(self, text: str) -> str:
        """The text with tokens and passwords hidden, since a server may quote the request that it refuses."""
        credential = self._credential() if self._scheme else None
        secrets = [*self._tokens.values(), *((credential.encoded, credential.password) if credential else ())]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return text


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _parse_challenge(response: httpx.Response) -> tuple[str, dict[str, str]]:
    header = response.headers.get("WWW-Authenticate", "")
    if not (bearer := re.search(r"(?:^|,)\s*bearer\s+(.*)", header, re.IGNORECASE)):
        return "basic", {}
    pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', bearer[1])
    # Reversed, so that the realm of a challenge that follows does not replace this one's.
    return "bearer", {name.lower(): quoted or bare for name, quoted, bare in reversed(pairs)}
