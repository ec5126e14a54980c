"""Arenas and their leaderboards, sending a model, chat, battles and votes."""

from typing import Annotated

from fastapi import APIRouter, Query

from paddock.domain.arena.answers import Battle, ChatReply, Revealed
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.feedback import Feedback, Result
from paddock.domain.arena.records import Model
from paddock.domain.arena.rows import ArenaRow
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.errors import NotFound
from paddock.domain.listing import Page
from paddock.domain.portal.access import is_open_to
from paddock.services.arena import replies, submissions
from paddock.services.arena.arenas import list_arenas
from paddock.services.arena.battles import Ballot
from paddock.services.arena.progress import get_model
from paddock.services.arena.standings import categories
from paddock.services.warehouse.arena_pages import Selection, published_board
from paddock.services.warehouse.feedback import feedback_page
from paddock.web.portal import Anyone, App, KeyHolder, Paging, Part, Submitter, Visit
from paddock.web.refusals import Refusal
from paddock.web.schemas import ArenaSummary, Choice, Entered, NextTurn

router = APIRouter(tags=["arena"])


class Listing(Selection, Paging):
    pass


class Battles(Paging):
    result: Result | None = None
    opponent: str | None = None
    newest_first: bool = False


def own_model(visit: Visit, model_id: str) -> Model:
    """Refuses a caller who does not own the model."""
    visit.require_own(model_id)
    return get_model(visit.platform, model_id)


def own_battle(voter: str, battle_id: str) -> str:
    """Refuses a battle that somebody else started in a browser."""
    if not is_open_to(voter, battle_id):
        raise NotFound("This battle is somebody else's.")
    return battle_id


def may_chat(visit: Visit, model: Model) -> bool:
    """The operator pays for a hosted model's replies, so others meet it in battles alone."""
    return not model.spec.url or visit.caller.owns(model.submitter)


def open_for_chat(visit: Visit, model_id: str) -> None:
    if not may_chat(visit, replies.deployed_model(visit.platform, model_id)):
        raise Refusal(403, None, f"{model_id} is hosted elsewhere, and answers others only in battles.")


@router.get("/arenas")
def arenas(visit: Anyone, part: Part) -> Page[ArenaSummary]:
    """Every arena, oldest first."""
    found = list_arenas(visit.platform)
    shown = (
        ArenaSummary.of(each, categories(visit.platform, each.name)) for each in found[part.offset :][: part.limit]
    )
    return Page(items=tuple(shown), total=len(found), **dict(part))


@router.get("/arenas/{arena}/leaderboard")
def arena_leaderboard(visit: Anyone, arena: str, wanted: Annotated[Listing, Query()]) -> Page[ArenaRow]:
    """An arena's competitors, as last rated."""
    return published_board(visit.platform, arena, wanted, wanted.offset, wanted.limit).page


@router.post("/arenas/{arena}/models", status_code=201)
def submit_model(visit: Submitter, arena: str, spec: ModelSubmission, submitter: str | None = None) -> Entered:
    """Enters a model, as the next version of its repo."""
    visit.count_heavy()
    who = visit.submitter(submitter)
    model = submissions.submit_model(visit.platform, spec, arena, who, by_operator=visit.by_operator)
    return Entered(id=model.id, arena=model.arena, status=model.status)


@router.post("/models/{submission_id}/chat")
def chat(visit: KeyHolder, submission_id: str, conversation: ChatRequest) -> ChatReply:
    """A deployed model's next reply."""
    open_for_chat(visit, submission_id)
    with visit.portal.chatting():
        return replies.chat(visit.platform, submission_id, conversation)


@router.post("/arenas/{arena}/battles", status_code=201)
def battle(visit: App, arena: str, conversation: ChatRequest, several_turns: bool = False) -> Battle:
    """Two models' replies, without their names. If either engine fails, there is no battle."""
    return visit.portal.new_battle(arena, conversation, several_turns)


@router.post("/battles/{battle_id}/turns")
def next_turn(visit: App, battle_id: str, asked: NextTurn) -> Battle:
    """The same two models' next replies, in a battle that was started with `several_turns`."""
    return visit.portal.next_turn(own_battle(visit.caller.name, battle_id), asked.message, asked.turn)


@router.post("/battles/{battle_id}/vote")
async def vote(visit: App, battle_id: str, choice: Choice) -> Revealed:
    """Casts a battle's one vote, and gives the names."""
    own_battle(name := visit.caller.name, battle_id)
    # With the key's name before it, no app can vote as another's user.
    voter = f"{name}:{choice.voter}" if choice.voter else name
    return await visit.portal.ballots.cast(Ballot(battle_id, choice.outcome, voter, choice.comment, choice.tags))


@router.get("/models/{submission_id}/feedback")
def feedback(visit: Submitter, submission_id: str, wanted: Annotated[Battles, Query()]) -> Page[Feedback]:
    """Your own model's battles, with the voters' comments, and the conversations where the arena keeps them."""
    return feedback_page(visit.platform, own_model(visit, submission_id).id, **dict(wanted))
