"""A blind chat with two models, side by side. The conversation so far travels in the form."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response
from pydantic import ValidationError

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.records import Outcome
from paddock.domain.errors import PaddockError, Refused
from paddock.domain.portal.access import Caller
from paddock.domain.settings_file import validate
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.battles import Ballot, times_met
from paddock.web import actions
from paddock.web.pages.rendering import page
from paddock.web.portal import Anyone, Here, require
from paddock.web.refusals import Refusal, as_refusal

router = APIRouter()

Text = Annotated[str, Form()]


async def _voter(portal: Here, caller: Anyone) -> Caller:
    return caller if caller.role is None and portal.settings.anonymous_voting else require(caller, "app")


async def _so_far(so_far: Text = "{}") -> ChatRequest:
    try:
        return ChatRequest.model_validate_json(so_far)
    except ValidationError:
        raise Refusal(422, "so_far", "It is not a conversation. Start a new chat.") from None


Voter = Annotated[Caller, Depends(_voter)]
SoFar = Annotated[ChatRequest, Depends(_so_far)]


@router.get("/arenas/{arena}/battle")
def start(portal: Here, _: Voter, request: Request, arena: str) -> Response:
    return _page(request, get_arena(portal.platform, arena).name, ChatRequest())


@router.post("/arenas/{arena}/battle")
def ask(portal: Here, _: Voter, request: Request, arena: str, chat: SoFar, message: Text = "") -> Response:
    get_arena(portal.platform, arena)
    try:
        if not message.strip():
            raise Refusal(422, "message", "It is empty.")
        asked = _with(chat, chat.user_name, message)
        return _page(request, arena, asked, battle=actions.new_battle(portal, arena, asked))
    except (PaddockError, Refusal) as error:
        return _page(request, arena, chat, as_refusal(request, error), message=message)


@router.post("/arenas/{arena}/battles/{battle_id}/vote")
async def vote(
    portal: Here,
    voter: Voter,
    request: Request,
    arena: str,
    battle_id: str,
    chat: SoFar,
    outcome: Annotated[Outcome, Form()],
    reply_a: Text = "",
    reply_b: Text = "",
) -> Response:
    await asyncio.to_thread(get_arena, portal.platform, arena)
    # The chat goes on from the reply that won, or from the first in a tie. One that is too long starts anew.
    try:
        chat = _with(chat, chat.bot_name, reply_b if outcome == "model_b" else reply_a)
    except Refused:
        chat = ChatRequest()
    try:
        revealed = await portal.ballots.cast(Ballot(battle_id, outcome, voter.name))
    except PaddockError as error:
        return _page(request, arena, chat, as_refusal(request, error))
    met = await asyncio.to_thread(times_met, portal.platform, revealed)
    return _page(request, arena, chat, revealed=revealed, met=met)


def _with(chat: ChatRequest, sender: str, text: str) -> ChatRequest:
    turn = {"sender": sender, "message": text.replace("\r\n", "\n")}
    return validate(ChatRequest, {**dict(chat), "chat_history": [*chat.chat_history, turn]}, "The chat")


def _page(request: Request, arena: str, chat: ChatRequest, refusal: Refusal | None = None, **shown: Any) -> Response:
    shown = {"battle": None, "revealed": None, "message": "", **shown}
    return page(request, "battle", refusal, arena=arena, chat=chat, **shown)
