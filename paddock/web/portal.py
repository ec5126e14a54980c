"""What a running portal holds, and who may do what in it."""

import asyncio
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import Field

from paddock.domain.arena.answers import Revealed
from paddock.domain.frozen import Frozen
from paddock.domain.portal.access import Allowances, Caller, Role
from paddock.services.arena.battles import Ballot, cast
from paddock.services.platform import Platform
from paddock.web.refusals import Refusal
from paddock.web.schemas import MOST_IN_A_PAGE

MOST_AT_ONCE = 500
REST_SECONDS = 60
_KEYS = {"submitter": "a submitter's key", "app": "a voter's or an app's key"}


class BallotBox:
    """Votes that arrive together are stored together. None is acknowledged before it is on disk."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._waiting: list[tuple[Ballot, asyncio.Future[Revealed | Exception]]] = []
        self._storing: asyncio.Task[None] | None = None

    async def cast(self, ballot: Ballot) -> Revealed:
        self._waiting.append((ballot, answer := asyncio.get_running_loop().create_future()))
        if self._storing is None or self._storing.done():
            self._storing = asyncio.create_task(self._store())
        result: Revealed | Exception = await asyncio.shield(answer)
        if isinstance(result, Exception):
            raise result
        return result

    async def _store(self) -> None:
        while batch := self._waiting[:MOST_AT_ONCE]:
            del self._waiting[:MOST_AT_ONCE]
            results: Sequence[Revealed | Exception]
            try:
                results = await asyncio.to_thread(cast, self._platform, [ballot for ballot, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for (_, answer), result in zip(batch, results, strict=True):
                answer.set_result(result)


class Drafts:
    """What a form hands to the page that it leads to, and no store should hold. The oldest are forgotten."""

    def __init__(self, most: int = 5000) -> None:
        self._kept: OrderedDict[tuple[str, str], dict[str, Any]] = OrderedDict()
        self._most, self._changing = most, threading.Lock()

    def keep(self, who: str, about: str, **values: Any) -> None:
        with self._changing:
            self._kept[who, about] = values
            self._kept.move_to_end((who, about))
            if len(self._kept) > self._most:
                self._kept.popitem(last=False)

    def of(self, who: str, about: str) -> dict[str, Any]:
        return self._kept.get((who, about), {})


class Portal:
    def __init__(self, platform: Platform) -> None:
        self.platform, self.settings = platform, platform.home.settings().portal
        self.ballots = BallotBox(platform)
        self._allowances, self._counting = Allowances(), threading.Lock()
        self._chats = threading.Semaphore(self.settings.chats_at_once)
        self._checks = threading.Semaphore(2)
        self.answers = Counter[int]()
        self._failed_at: dict[str, float] = {}
        self.drafts = Drafts()

    def count_request(self, caller: Caller) -> None:
        limit = self.settings.app_requests_per_minute if caller.role == "app" else self.settings.requests_per_minute
        self._count(caller, "requests", limit)

    def count_heavy(self, caller: Caller) -> None:
        """Counts a request that stores something or takes seconds against its own, lower limit."""
        self._count(caller, "submissions, checks, changes and downloads", self.settings.submissions_per_minute)

    def chatting(self) -> AbstractContextManager[None]:
        return _one_of(self._chats, "chats")

    def checking(self) -> AbstractContextManager[None]:
        return _one_of(self._checks, "checks")

    def note_failure(self, model_id: str) -> None:
        self._failed_at[model_id] = time.monotonic()

    def failing_models(self) -> set[str]:
        return {model_id for model_id, at in list(self._failed_at.items()) if time.monotonic() < at + REST_SECONDS}

    def _count(self, caller: Caller, what: str, limit: int) -> None:
        with self._counting:
            wait = caller.role != "operator" and self._allowances.take((caller, what), limit, time.monotonic())
        if wait:
            whose = "key" if caller.role else "address"
            message = f"Your {whose} is limited to {limit} {what} a minute. Try again in {wait} s."
            raise Refusal(429, whose, message, wait, is_input=False)


@contextmanager
def _one_of(places: threading.Semaphore, what: str) -> Iterator[None]:
    """Takes a place for slow work, or refuses. Waiting for one would leave no thread for quick requests."""
    if not places.acquire(blocking=False):
        raise Refusal(429, None, f"Too many {what} are under way. Try again shortly.", 2)
    try:
        yield
    finally:
        places.release()


class Paging(Frozen):
    offset: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=50, ge=1, le=MOST_IN_A_PAGE)


def require(caller: Caller, *roles: Role) -> Caller:
    """The caller, if it has one of these roles or is an operator."""
    if caller.role is None:
        raise Refusal(401, "key", "This needs a key. Ask the operator for one.", is_input=False)
    if caller.role not in ("operator", *roles):
        needed = " or ".join(_KEYS[role] for role in roles)
        raise Refusal(403, "key", f"This needs {needed}, and yours is {_KEYS[caller.role]}.", is_input=False)
    return caller


def _holding(scheme: str, *roles: Role, optional: bool = False) -> Callable[..., Awaitable[Caller]]:
    # The guard has read the header already. This declares it in the OpenAPI document.
    bearer = HTTPBearer(scheme_name=scheme, description=f"A key for: {', '.join(roles)}, operator", auto_error=False)

    async def caller(request: Request, _: Annotated[object, Depends(bearer)]) -> Caller:
        return await _anyone(request) if optional else require(request.state.caller, *roles)

    return caller


async def _portal(request: Request) -> Portal:
    portal: Portal = request.app.state.portal
    return portal


async def _anyone(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Here = Annotated[Portal, Depends(_portal)]
Part = Annotated[Paging, Query()]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Anyone = Annotated[Caller, Depends(_anyone)]
Submitter = Annotated[Caller, Depends(_holding("submitter_key", "submitter"))]
OwnerOrPublic = Annotated[Caller, Depends(_holding("submitter_key", "submitter", optional=True))]
App = Annotated[Caller, Depends(_holding("app_key", "app"))]
KeyHolder = Annotated[Caller, Depends(_holding("any_key", "submitter", "app"))]
