"""What every request passes first: its host, its key, its rate and its size."""

import hmac
import re
import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.errors import PaddockError
from paddock.domain.portal.access import Caller
from paddock.services.keys import recognise
from paddock.web.portal import Portal, Visit
from paddock.web.refusals import Refusal, is_for_programs

KEY_COOKIE = "paddock_key"
MAX_BODY_BYTES = 2_000_000
_FORM_BYTES = 100_000
_TAKE_A_PATCH = re.compile(r"(/api/v1)?/campaigns/[^/]*/(patches|checks|submit)|(/api/v1)?/submissions/[^/]+/reveal")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=request.url.scheme == "https")


def sign_in_with(visit: Visit, secret: str) -> bool:
    """Whether the key is good. If so, this request is its holder's, and the browser keeps it."""
    if key := recognise(visit.platform, secret):
        visit.request.state.caller, visit.request.scope[KEY_COOKIE] = Caller(key.name, key.role), secret.strip()
    return bool(key)


class Guard:
    def __init__(
        self, app: ASGIApp, portal: Portal, bound_to: str | None, refuse: Callable[[Request, Exception], Response]
    ) -> None:
        """`bound_to` is the portal's address if that is a loopback's, and then only its own names are answered."""
        self._app, self._portal, self._refuse = app, portal, refuse
        self._hosts = {*_LOOPBACK, bound_to, *map(str.lower, portal.settings.hosts)} if bound_to else None
        self._salt = secrets.token_bytes(16)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, is_static = Request(scope), scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._portal.answers[message["status"]] += 1
                MutableHeaders(scope=message).update(
                    {**_HEADERS, "Cache-Control": "no-cache" if is_static else "no-store"}
                )
                if secret := scope.get(KEY_COOKIE):
                    set_cookie(request, signed_in := Response(), KEY_COOKIE, secret)
                    MutableHeaders(scope=message).append("Set-Cookie", signed_in.headers["set-cookie"])
            await send(message)

        request.state.caller = self._visitor(request)
        try:
            self._check_host(request)
            if not is_static and scope["path"] != "/healthz":
                self._admit(request)
            receive = _limited(request, receive)
        except PaddockError as error:
            return await self._refuse(request, error)(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """Refuses an unknown Host, or another site could point its name at this machine and read the answers."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        except ValueError:
            host = None
        if self._hosts and host not in self._hosts:
            raise Refusal(421, "Host", "The portal does not go by this name. Its operator can add it to portal.hosts.")

    def _admit(self, request: Request) -> None:
        for_programs = is_for_programs(request)
        header = request.headers.get("authorization", "") if for_programs else ""
        scheme, _, token = header.partition(" ")
        secret = (token if scheme.lower() == "bearer" else "") if for_programs else request.cookies.get(KEY_COOKIE)
        if key := recognise(self._portal.platform, secret) if secret else None:
            request.state.caller = Caller(key.name, key.role)
        settings, caller = self._portal.settings, request.state.caller
        limit = settings.app_requests_per_minute if caller.role == "app" else settings.requests_per_minute
        self._portal.count(caller, "requests", limit)
        if header and not key:
            raise Refusal(401, "key", "It is unknown or revoked. Send it as Authorization: Bearer KEY.")

    def _visitor(self, request: Request) -> Caller:
        """A caller with no key. Its name may end up beside a vote, so it does not reveal the address."""
        address = request.client.host if request.client else ""
        return Caller(f"visitor:{hmac.digest(self._salt, address.encode(), 'sha256')[:6].hex()}")


def _limited(request: Request, receive: Receive) -> Receive:
    takes_a_patch = request.method == "POST" and bool(_TAKE_A_PATCH.fullmatch(request.scope["path"]))
    if takes_a_patch:
        # Before the upload, which need not be read at all then.
        Visit(request).require("submitter")
    most, received = MAX_PATCH_BYTES if takes_a_patch else MAX_BODY_BYTES, 0
    field = "patch" if takes_a_patch else "body"

    def check(size: int) -> None:
        if size > most + _FORM_BYTES:
            raise Refusal(413, field, f"The {field} is over the limit of {most / 1e6:g} MB.")

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        check(received := received + len(message.get("body", b"")))
        return message

    declared = request.headers.get("content-length", "")
    check(int(declared[:20]) if declared.isdecimal() else 0)
    return receive_within_limit
