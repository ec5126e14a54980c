"""Joining by invitation, signing in with a key, and keeping other sites from posting forms."""

import hmac
import re
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from paddock.adapters.clock import now
from paddock.domain.errors import NotFound, Refused
from paddock.domain.portal.access import Key
from paddock.services.keys import accept_invitation, find_invitation, recognise, replace_key
from paddock.web.guard import KEY_COOKIE, sign_in_with
from paddock.web.pages.rendering import FORM_COOKIE, go_to, page
from paddock.web.portal import Anyone, KeyHolder, Visit
from paddock.web.refusals import Refusal

router = APIRouter()

KEY_SHOWN_FOR = timedelta(hours=1)


async def check_form(visit: Anyone) -> None:
    """Refuses a form that the browser says is another site's, or that lacks the token in its cookie.

    One that is refused for want of a sign-in is kept in `state.posted`, and comes again with a `key`.
    """
    if (request := visit.request).method != "POST":
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site not in ("same-origin", "none") and (site or (origin and origin.partition("://")[2] != request.url.netloc)):
        raise Refusal(403, "Origin", "The form was posted from another site.")
    fields = dict(await request.form())
    sent, kept, key = fields.pop("form_token", None), request.cookies.get(FORM_COOKIE), fields.pop("key", None)
    is_current = isinstance(sent, str) and kept and hmac.compare_digest(sent.encode(errors="replace"), kept.encode())
    # Only a form that is surely ours is offered again. No page can hold a file.
    if (is_current or site or origin) and all(isinstance(value, str) for value in fields.values()):
        request.state.posted = fields
    if not is_current:
        raise Refusal(403, "form_token", "The form is out of date: your sign-in has ended, or cookies are off.")
    if key and isinstance(key, str) and not sign_in_with(visit, key):
        raise Refusal(401, "key", "The key is unknown or revoked.")


@router.get("/sign-in")
def sign_in_form(visit: Anyone, then: str = "/") -> Response:
    return page(visit, "sign_in", posted={"then": then}, action="/sign-in")


@router.post("/sign-in")
def sign_in(_: KeyHolder, then: Annotated[str, Form()] = "/") -> Response:
    # Only to a path of this site. A browser takes // and /\ for another host.
    return go_to(then if re.fullmatch(r"/(?!/)[!-\[\]-~]*", then) else "/")


@router.get("/join/{invitation}")
def join_form(visit: Anyone, invitation: str) -> Response:
    try:
        return page(visit, "join", invitation=find_invitation(visit.platform, invitation), typed={})
    except NotFound:
        # They may have used it up themselves, and gone back.
        if visit.caller.role:
            return go_to("/key")
        raise


@router.post("/join/{invitation}")
def join(visit: Anyone, invitation: str, name: Annotated[str, Form()] = "") -> Response:
    if visit.caller.role and name.strip() == visit.caller.name:
        return go_to("/key")
    visit.count_heavy()
    found = find_invitation(visit.platform, invitation)
    try:
        sign_in_with(visit, accept_invitation(visit.platform, invitation, name)[1])
    except Refused as error:
        return page(visit, "join", error, invitation=found, typed={"name": name})
    return go_to("/key")


@router.get("/key")
def own_key(visit: KeyHolder) -> Response:
    """The ledger has only its hash. It is shown from the browser's own cookie, while it is new."""
    key, secret = _key(visit)
    return page(visit, "key", key=key, secret=secret if now() < key.issued_at + KEY_SHOWN_FOR else None)


@router.post("/key")
def new_key(visit: KeyHolder) -> Response:
    visit.count_heavy()
    sign_in_with(visit, replace_key(visit.platform, _key(visit)[0]))
    return go_to("/key")


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    """Leaves the next person nothing. Without the form's cookie, no form in the history can be posted again."""
    response = go_to("/")
    for name in request.cookies:
        if name.startswith("paddock_"):
            response.delete_cookie(name)
    return response


def _key(visit: Visit) -> tuple[Key, str]:
    secret = visit.request.scope.get(KEY_COOKIE) or visit.request.cookies.get(KEY_COOKIE, "")
    if key := recognise(visit.platform, secret):
        return key, secret
    raise Refusal(401, "key", "The key is unknown or revoked.")
