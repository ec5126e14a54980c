"""Puts the portal together."""

import warnings
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.exceptions import HTTPException

from paddock.domain.errors import PaddockError
from paddock.services.platform import Platform
from paddock.web.api import arena, contest, monitoring, openai, submissions
from paddock.web.guard import Guard
from paddock.web.pages import arenas, battles, campaigns, feedback, front, session, submission
from paddock.web.pages.rendering import refusal_page
from paddock.web.portal import Portal, Visit
from paddock.web.refusals import as_refusal, is_for_programs
from paddock.web.schemas import API, Failure, Problem

_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "Refused. The message names the field."},
    503: {"model": Failure, "description": "A measurement has the device, or the platform failed. See Retry-After."},
}


def create_app(platform: Platform, loopback: str | None = "127.0.0.1") -> FastAPI:
    """The portal's app. `loopback` is the address that it is served on, or None if other machines can reach it."""
    # FastAPI hides this warning about its own fields as it builds a route, but our models are built at first use.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    # FastAPI's own pages for the API would load their scripts from another host.
    app = FastAPI(
        title="Paddock",
        version="1",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=_name,
        telemetry={"auto_configure": False},
    )
    app.state.portal = Portal(platform)
    for module in (arena, contest, submissions):
        app.include_router(module.router, prefix=API, responses=_FAILURES)
    app.include_router(openai.router, prefix="/v1", responses=_FAILURES)
    app.include_router(monitoring.router, responses=_FAILURES)
    for pages in (front, session, campaigns, submission, arenas, battles, feedback):
        app.include_router(pages.router, include_in_schema=False, dependencies=[Depends(session.check_form)])
    app.mount("/static", StaticFiles(directory=Path(__file__).parents[1] / "static"))
    for kind in (HTTPException, RequestValidationError, PaddockError, OSError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, portal=app.state.portal, bound_to=loopback, refuse=_refuse)
    return app


def _refuse(request: Request, error: Exception) -> Response:
    refusal = as_refusal(request, error)
    if not is_for_programs(request):
        return refusal_page(Visit(request), refusal)
    failure = Failure(error=Problem(message=refusal.message, field=refusal.field))
    return JSONResponse(failure.model_dump(), refusal.status_code, refusal.headers)


def _name(route: APIRoute) -> str:
    return route.name.strip("_")
