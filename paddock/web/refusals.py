"""Every error as a status, a field and a message."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from paddock.domain.errors import Busy, NotFound, PaddockError, Refused
from paddock.domain.text import printable

log = logging.getLogger("paddock")

_MOST_PROBLEMS = 5
_OF_THE_FRAMEWORK = {
    400: ("body", "The request cannot be read"),
    404: ("path", "Nothing is at this address"),
    405: ("method", "This address does not take such a request"),
}
# The services advise whoever is at the operator's terminal. Of their commands, these two are for a portal's users.
_ADVISES_A_COMMAND = re.compile(r"(?<=\.) [^.`]*`paddock (?!commit|submit)[^`]*`[^.`]*\.")


class Refusal(HTTPException, PaddockError):
    """`said` is the message for a page. That for a program starts with the field, if that is an input of its own."""

    def __init__(
        self, status: int, field: str | None, message: str, retry_after_s: int | None = None, *, is_input: bool = True
    ) -> None:
        headers = {"Retry-After": str(retry_after_s)} if retry_after_s else {}
        self.field = field and printable(field)[:200]
        self.said = printable(_ADVISES_A_COMMAND.sub("", message))[:2000]
        self.message = f"{self.field}: {self.said}" if field and is_input else self.said
        super().__init__(status, self.message, headers | ({"WWW-Authenticate": "Bearer"} if status == 401 else {}))


def is_for_programs(request: Request) -> bool:
    return str(request.scope["path"]).startswith(("/api/", "/v1/", "/metrics"))


def as_refusal(request: Request, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        (field, first), *others = map(_explained, error.errors()[:_MOST_PROBLEMS])
        if not is_for_programs(request):
            return Refusal(422, None, "The address or the form is not as this page makes it. Start from a link below.")
        return Refusal(422, field, " ".join([first, *(f"{name}: {text}" for name, text in others)]))
    if isinstance(error, HTTPException):
        field, message = _OF_THE_FRAMEWORK.get(error.status_code, ("request", "The request is refused"))
        refusal = Refusal(error.status_code, field, f"{message} ({error.detail}).", is_input=False)
        refusal.headers = error.headers
        return refusal
    if isinstance(error, Refused):
        # One that names no field is about what the path names.
        status = 404 if isinstance(error, NotFound) else 422 if error.field else 409
        named = [name for name in request.path_params if name != "change"] or ["request"]
        return Refusal(status, error.field or named[-1], str(error), is_input=bool(error.field))
    if isinstance(error, Busy):
        return Refusal(503, None, str(error), error.retry_after_s)
    log.warning("%s %s failed: %s", request.method, request.url.path, error)
    return Refusal(503, None, "The platform failed, which counts against nobody. Try again, or tell the operator.")


def _explained(problem: Mapping[str, Any]) -> tuple[str, str]:
    where = problem["loc"][:1] if problem["type"] == "json_invalid" else problem["loc"][1:] or problem["loc"]
    return ".".join(map(str, where)), problem["msg"].removeprefix("Value error, ") + "."
