"""The front page, and the list of the API's routes."""

from fastapi import APIRouter, Request, Response

from paddock.adapters.clock import now
from paddock.services.arena.arenas import list_arenas
from paddock.services.contest.campaigns import list_campaigns
from paddock.web.pages.rendering import page
from paddock.web.portal import Here

router = APIRouter()


@router.get("/")
def front(portal: Here, request: Request) -> Response:
    campaigns = sorted(
        list_campaigns(portal.platform), key=lambda each: (each.is_open(now()), each.opened_at), reverse=True
    )
    return page(request, "front", campaigns=campaigns, arenas=list_arenas(portal.platform), now=now())


@router.get("/api")
def routes(request: Request) -> Response:
    return page(request, "api", document=request.app.openapi())
