"""The front page, one's own submissions, the command line, and the list of the API's routes."""

from fastapi import APIRouter, Response

from paddock.adapters.clock import now
from paddock.adapters.own_wheel import own_wheel, wheel_name
from paddock.domain.errors import NotFound
from paddock.services.arena.arenas import list_arenas
from paddock.services.arena.battles import rivals_in
from paddock.services.contest.campaigns import list_campaigns
from paddock.services.contest.submissions import attempts_left
from paddock.services.submissions.tracks import submissions_of
from paddock.web.pages.rendering import page
from paddock.web.portal import Anyone, Offset, Paging, Submitter

router = APIRouter()


@router.get("/")
def front(visit: Anyone) -> Response:
    campaigns = sorted(
        list_campaigns(visit.platform), key=lambda each: (each.is_open(now()), each.opened_at), reverse=True
    )
    arenas = [(each, len(rivals_in(visit.platform, each.name)) > 1) for each in list_arenas(visit.platform)]
    return page(visit, "front", campaigns=campaigns, arenas=arenas, now=now())


@router.get("/me")
def own_submissions(visit: Submitter, offset: Offset = 0) -> Response:
    still_open = (each.name for each in list_campaigns(visit.platform) if each.is_open(now()))
    left = {name: attempts_left(visit.platform, name, visit.caller.name) for name in still_open}
    return page(visit, "own", own=submissions_of(visit.platform, visit.caller.name, offset, Paging().limit), left=left)


@router.get("/cli/{wheel}")
def command_line(visit: Anyone, wheel: str) -> Response:
    if wheel != wheel_name():
        raise NotFound(f"The command line is at /cli/{wheel_name()}.")
    visit.count_heavy()
    return Response(own_wheel(), media_type="application/zip")


@router.get("/api")
def routes(visit: Anyone) -> Response:
    return page(visit, "api", document=visit.request.app.openapi())
