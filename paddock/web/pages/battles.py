"""A blind chat with two models, side by side, and its one vote.

The ledger holds the battle, and a cookie holds its id from before the first message. So a reload, Back and a second
tab all come to the same battle, for its voter alone.
"""

import asyncio
import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Response
from pydantic import ValidationError

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.feedback import MAX_COMMENT, what_is_kept
from paddock.domain.arena.records import Outcome
from paddock.domain.arena.transcript import continued
from paddock.domain.errors import NotFound, PaddockError
from paddock.domain.names import MAX_LABEL
from paddock.domain.portal.access import battle_id_for, is_open_to
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.battles import Ballot, new_id, progress, rivals_in, times_met
from paddock.services.arena.standings import categories
from paddock.web.api.arena import own_battle
from paddock.web.guard import set_cookie
from paddock.web.pages.rendering import form_token, go_to, page
from paddock.web.portal import Anyone, Visit
from paddock.web.refusals import Refusal

router = APIRouter()

Text = Annotated[str, Form()]
Number = Annotated[int | None, Form(ge=1)]
_ID = "^[0-9a-f]{24}-[0-9a-f]{16}$"
BattleId = Annotated[str | None, Form(pattern=_ID)]


async def _voter(visit: Anyone) -> Visit:
    return visit if visit.caller.role is None and visit.portal.settings.anonymous_voting else visit.require("app")


async def _so_far(so_far: Text = "{}") -> ChatRequest:
    try:
        return ChatRequest.model_validate_json(so_far)
    except ValidationError:
        raise Refusal(422, "so_far", "The chat so far cannot be read. Start a new one.") from None


async def _unsent(message: Text = "", comment: Text = "", category: Text = "") -> dict[str, str]:
    """A turn and the vote share one form, so either comes with all that was typed for both."""
    return {"message": message, "comment": comment, "category": category}


Unsent = Annotated[dict[str, str], Depends(_unsent)]
Voter = Annotated[Visit, Depends(_voter)]
SoFar = Annotated[ChatRequest, Depends(_so_far)]


def typed(message: str) -> str:
    """A message from a form, with the line breaks that were typed."""
    if not message.strip():
        raise Refusal(422, "message", "The message is empty.")
    return message.replace("\r\n", "\n")


@router.get("/arenas/{arena}/battle")
def start(visit: Voter, arena: str) -> Response:
    battle_id = visit.request.cookies.get(_cookie(get_arena(visit.platform, arena).name), "")
    found = progress(visit.platform, battle_id)
    is_own = re.fullmatch(_ID, battle_id) and is_open_to(_who(visit), battle_id)
    if not is_own or (found and not (found.said and found.arena == arena)):
        battle_id = _new_id(visit)
    return _remembered(visit, _page(visit, arena, battle_id), arena, battle_id)


@router.post("/arenas/{arena}/battle/new")
def leave(visit: Voter, arena: str) -> Response:
    response = go_to(f"/arenas/{get_arena(visit.platform, arena).name}/battle")
    return _remembered(visit, response, arena, _new_id(visit))


@router.post("/arenas/{arena}/battle")
def ask(visit: Voter, arena: str, chat: SoFar, message: Text = "", battle_id: BattleId = None) -> Response:
    get_arena(visit.platform, arena)
    chosen = _own(visit, battle_id or _new_id(visit))
    try:
        asked = continued(chat, (chat.user_name, typed(message)))
        if progress(visit.platform, chosen):
            raise Refusal(409, None, "The battle has begun already. Read what was said, and send this again.")
        visit.portal.new_battle(arena, asked, True, chosen)
    except PaddockError as error:
        found = progress(visit.platform, chosen)
        if not (found and found.said and found.said.request.last_message == message.replace("\r\n", "\n")):
            return _page(visit, arena, chosen, error, message=message)
    # A program that posts the form without the battle's id gets the page itself.
    response = _go_to(arena, chosen) if battle_id else _page(visit, arena, chosen)
    return _remembered(visit, response, arena, chosen)


@router.get("/arenas/{arena}/battles/{battle_id}")
def show(visit: Voter, arena: str, battle_id: str) -> Response:
    _require_battle(visit, arena, battle_id)
    return _page(visit, arena, battle_id)


@router.post("/arenas/{arena}/battles/{battle_id}/turns")
def next_turn(visit: Voter, arena: str, battle_id: str, form: Unsent, turn: Number = None) -> Response:
    _require_battle(visit, arena, battle_id)
    # The vote's fields wait for the vote. A line break comes as two characters.
    ballot = {"comment": form["comment"][: 2 * MAX_COMMENT], "category": form["category"][:MAX_LABEL]}
    visit.portal.drafts.keep(_who(visit), battle_id, **ballot)
    try:
        visit.portal.next_turn(battle_id, typed(form["message"]), turn)
    except PaddockError as error:
        return _page(visit, arena, battle_id, error, message=form["message"])
    return _go_to(arena, battle_id)


@router.post("/arenas/{arena}/battles/{battle_id}/vote")
async def vote(
    visit: Voter, arena: str, battle_id: str, outcome: Annotated[Outcome, Form()], form: Unsent, turns: Number = None
) -> Response:
    await asyncio.to_thread(_require_battle, visit, arena, battle_id)
    tags = [form["category"]] if form["category"] else []
    try:
        # A category's name is public, so a voter cannot make one up.
        if tags and tags[0] not in await asyncio.to_thread(_choices, visit, arena):
            raise Refusal(422, "category", "The arena has no such category.")
        await visit.portal.ballots.cast(Ballot(battle_id, outcome, visit.caller.name, form["comment"], tags, turns))
    except PaddockError as error:
        return await asyncio.to_thread(_page, visit, arena, battle_id, error, **form)
    return _go_to(arena, battle_id) if turns else await asyncio.to_thread(_page, visit, arena, battle_id, None, **form)


def _who(visit: Visit) -> str:
    """Visitors with no key may share an address, so each is known by their browser."""
    return visit.caller.name if visit.caller.role else f"visitor:{form_token(visit.request)}"


def _new_id(visit: Visit) -> str:
    return battle_id_for(_who(visit), new_id())


def _own(visit: Visit, battle_id: str) -> str:
    if visit.caller.role is None and not is_open_to(_who(visit), battle_id):
        raise Refusal(401, "key", "Sign in to go on with this battle.")
    return own_battle(_who(visit), battle_id)


def _require_battle(visit: Visit, arena: str, battle_id: str) -> None:
    _own(visit, battle_id)
    if (found := progress(visit.platform, battle_id)) is None or found.arena != arena:
        raise NotFound(f'The arena {arena} has no battle "{battle_id}". It may have expired.')


def _choices(visit: Visit, arena: str) -> list[str]:
    return sorted({*get_arena(visit.platform, arena).settings.categories, *categories(visit.platform, arena)})


def _cookie(arena: str) -> str:
    return f"paddock_battle_{arena}"


def _remembered(visit: Visit, response: Response, arena: str, battle_id: str) -> Response:
    set_cookie(visit.request, response, _cookie(arena), battle_id)
    return response


def _go_to(arena: str, battle_id: str) -> Response:
    return go_to(f"/arenas/{arena}/battles/{battle_id}#latest")


def _page(visit: Visit, arena: str, battle_id: str, error: Exception | None = None, **fields: str) -> Response:
    battle, rivals = progress(visit.platform, battle_id), rivals_in(visit.platform, arena)
    keeps = get_arena(visit.platform, arena).settings.keep_conversations
    return page(
        visit,
        "battle",
        error,
        arena=arena,
        battle_id=battle_id,
        battle=battle,
        met=battle and battle.revealed and times_met(visit.platform, battle.revealed),
        kept=what_is_kept(keeps, any(model.spec.url for model in rivals)),
        can_battle=len(rivals) > 1,
        categories=_choices(visit, arena),
        longest_comment=MAX_COMMENT,
        **{"message": "", "comment": "", "category": "", **visit.portal.drafts.of(_who(visit), battle_id), **fields},
    )
