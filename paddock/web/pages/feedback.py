"""What a model's owner learns from: its battles, a chat with it, and two of its versions side by side."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.feedback import Result
from paddock.domain.arena.records import Model
from paddock.domain.arena.transcript import continued
from paddock.domain.errors import PaddockError, Refused
from paddock.services.arena import replies
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.progress import get_model
from paddock.services.warehouse.arena_pages import published_record, published_standings
from paddock.services.warehouse.feedback import every_feedback, feedback_page, opponents
from paddock.web import actions
from paddock.web.pages.battles import SoFar, Text, typed
from paddock.web.pages.rendering import page
from paddock.web.portal import Here, Offset, Portal, Submitter
from paddock.web.refusals import Refusal, as_refusal

router = APIRouter()

BATTLES_IN_A_PAGE = 20


@router.get("/submissions/{submission_id}/feedback")
def battles(
    portal: Here,
    caller: Submitter,
    request: Request,
    submission_id: str,
    offset: Offset = 0,
    result: Result | None = None,
) -> Response:
    model = actions.own_model(portal, caller, submission_id)
    return page(
        request,
        "feedback",
        model=published_record(portal.platform, model.id),
        battles=feedback_page(portal.platform, model.id, offset, BATTLES_IN_A_PAGE, result=result, newest_first=True),
        result=result,
        are_kept=get_arena(portal.platform, model.arena).settings.keep_conversations,
    )


@router.get("/submissions/{submission_id}/feedback.jsonl")
def download(portal: Here, caller: Submitter, submission_id: str, result: Result | None = None) -> Response:
    model = actions.own_model(portal, caller, submission_id)
    portal.count_heavy(caller)
    lines = (battle.model_dump_json() + "\n" for battle in every_feedback(portal.platform, model.id, result))
    saved_as = {"Content-Disposition": f'attachment; filename="{model.id}.jsonl"'}
    return StreamingResponse(lines, media_type="application/jsonl", headers=saved_as)


@router.get("/submissions/{submission_id}/chat")
def start_chat(portal: Here, caller: Submitter, request: Request, submission_id: str) -> Response:
    return _chat(portal, request, actions.own_model(portal, caller, submission_id), ChatRequest())


@router.post("/submissions/{submission_id}/chat")
def chat(
    portal: Here,
    caller: Submitter,
    request: Request,
    submission_id: str,
    so_far: SoFar,
    message: Text = "",
    memory: Text = "",
) -> Response:
    model, so_far = actions.own_model(portal, caller, submission_id), so_far.but(memory=memory.replace("\r\n", "\n"))
    try:
        asked = continued(so_far, (so_far.user_name, typed(message)))
        with portal.chatting():
            reply = replies.chat(portal.platform, model.id, asked)
        return _chat(portal, request, model, continued(asked, (asked.bot_name, reply.model_output)), reply=reply)
    except (PaddockError, Refusal) as error:
        return _chat(portal, request, model, so_far, as_refusal(request, error), message=message)


@router.get("/submissions/{submission_id}/compare")
def compare(portal: Here, request: Request, submission_id: str, other: Annotated[str, Query(alias="with")]) -> Response:
    pair = [get_model(portal.platform, each) for each in (submission_id, other)]
    if pair[0].arena != pair[1].arena or submission_id == other:
        raise Refused("Give another model of the same arena.", "with")
    one, two = published_standings(portal.platform, pair)
    own = {each.id: each for each in opponents(portal.platform, one, first=other)}
    theirs = opponents(portal.platform, two) if one.judged_by == two.judged_by else []
    first, second = (dict(_settings(model)) for model in pair)
    return page(
        request,
        "compare",
        one=one,
        two=two,
        direct=own.get(other),
        shared=[(own[each.id], each) for each in theirs if each.id in own],
        differing=[(name, value, second[name]) for name, value in first.items() if value != second[name]],
    )


def _settings(model: Model) -> Iterator[tuple[str, Any]]:
    yield "commit", model.facts.weights and model.facts.weights.revision
    for name, value in model.spec.model_dump(mode="json").items():
        yield from value.items() if isinstance(value, dict) else [(name, value)]


def _chat(
    portal: Portal, request: Request, model: Model, chat: ChatRequest, refusal: Refusal | None = None, **shown: Any
) -> Response:
    shown = {"reply": None, "message": "", **shown}
    return page(request, "chat", refusal, model=published_record(portal.platform, model.id), chat=chat, **shown)
