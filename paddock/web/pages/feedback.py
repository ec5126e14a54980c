"""What a model's owner learns from: its battles, a chat with it, and two of its versions side by side."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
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
from paddock.web.api.arena import own_model
from paddock.web.pages.battles import SoFar, Text, typed
from paddock.web.pages.rendering import go_to, page
from paddock.web.portal import Anyone, Offset, Submitter, Visit

router = APIRouter()

BATTLES_IN_A_PAGE = 20


@router.get("/submissions/{submission_id}/feedback")
def battles(
    visit: Submitter, submission_id: str, offset: Offset = 0, result: Result | None = None, opponent: str = ""
) -> Response:
    model = published_record(visit.platform, own_model(visit, submission_id).id)
    wanted: dict[str, Any] = {"result": result, "opponent": opponent or None, "newest_first": True}
    return page(
        visit,
        "feedback",
        model=model,
        battles=feedback_page(visit.platform, model.id, offset, BATTLES_IN_A_PAGE, **wanted),
        opponent=opponent,
        opponents=sorted(opponents(visit.platform, model, first=opponent), key=lambda each: each.name or each.id),
        result=result,
        are_kept=get_arena(visit.platform, model.arena).settings.keep_conversations,
    )


@router.get("/submissions/{submission_id}/feedback.jsonl")
def download(visit: Submitter, submission_id: str, result: Result | None = None, opponent: str = "") -> Response:
    model = own_model(visit, submission_id)
    visit.count_heavy()
    found = every_feedback(visit.platform, model.id, result, opponent=opponent or None)
    lines = (battle.model_dump_json() + "\n" for battle in found)
    saved_as = {"Content-Disposition": f'attachment; filename="{model.id}.jsonl"'}
    return StreamingResponse(lines, media_type="application/jsonl", headers=saved_as)


@router.get("/submissions/{submission_id}/chat")
def start_chat(visit: Submitter, submission_id: str) -> Response:
    model = own_model(visit, submission_id)
    return _chat(visit, model, **{"chat": ChatRequest(), **visit.portal.drafts.of(visit.caller.name, model.id)})


@router.post("/submissions/{submission_id}/chat")
def chat(
    visit: Submitter, submission_id: str, so_far: SoFar, message: Text = "", memory: Text = "", anew: Text = ""
) -> Response:
    """The reply is shown at an address of its own, so that a reload or Back asks for nothing again."""
    model, so_far = own_model(visit, submission_id), so_far.but(memory=memory.replace("\r\n", "\n"))
    shown = go_to(f"/submissions/{model.id}/chat")
    if anew:
        visit.portal.drafts.keep(visit.caller.name, model.id)
        return shown
    try:
        asked = continued(so_far, (so_far.user_name, typed(message)))
        with visit.portal.chatting():
            reply = replies.chat(visit.platform, model.id, asked)
        answered = continued(asked, (asked.bot_name, reply.model_output))
    except PaddockError as error:
        return _chat(visit, model, so_far, error, message=message)
    visit.portal.drafts.keep(visit.caller.name, model.id, chat=answered, reply=reply)
    return shown


@router.get("/submissions/{submission_id}/compare")
def compare(visit: Anyone, submission_id: str, other: Annotated[str, Query(alias="with")]) -> Response:
    pair = [get_model(visit.platform, each) for each in (submission_id, other)]
    if pair[0].arena != pair[1].arena or submission_id == other:
        raise Refused("Give another model of the same arena.", "with")
    one, two = published_standings(visit.platform, pair)
    own = {each.id: each for each in opponents(visit.platform, one, first=other)}
    theirs = opponents(visit.platform, two) if one.judged_by == two.judged_by else []
    first, second = (dict(_settings(model)) for model in pair)
    return page(
        visit,
        "compare",
        one=one,
        two=two,
        direct=own.get(other),
        shared=[(own[each.id], each) for each in theirs if each.id in own],
        differing=[(name, value, second[name]) for name, value in first.items() if value != second[name]],
    )


def _settings(model: Model) -> Iterator[tuple[str, Any]]:
    yield "commit", model.facts.weights and model.facts.weights.revision
    for name, value in model.spec.model_dump(mode="json", exclude={"url", "key_env"}).items():
        yield from value.items() if isinstance(value, dict) else [(name, value)]


def _chat(visit: Visit, model: Model, chat: ChatRequest, error: Exception | None = None, **shown: Any) -> Response:
    shown = {"reply": None, "message": "", **shown}
    return page(visit, "chat", error, model=published_record(visit.platform, model.id), chat=chat, **shown)
