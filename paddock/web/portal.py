"""What a running portal holds, and who may do what in it."""

import asyncio
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any, Self

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import Field

from paddock.domain.arena.answers import Battle, Revealed
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.frozen import Frozen
from paddock.domain.portal.access import Allowances, Caller, Role
from paddock.services.arena import battles
from paddock.services.arena.battles import Ballot
from paddock.services.platform import Platform
from paddock.services.submissions.tracks import track_and_owner
from paddock.web.refusals import Refusal
from paddock.web.schemas import MOST_IN_A_PAGE

MOST_AT_ONCE, MOST_DRAFTS = 500, 5000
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
                results = await asyncio.to_thread(battles.cast, self._platform, [ballot for ballot, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for (_, answer), result in zip(batch, results, strict=True):
                answer.set_result(result)


class Drafts:
    """What a form hands to the page that it leads to, and no store should hold. The oldest are forgotten."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], dict[str, Any]] = OrderedDict()
        self._changing = threading.Lock()

    def keep(self, who: str, about: str, **values: Any) -> None:
        with self._changing:
            self._kept[who, about] = values
            self._kept.move_to_end((who, about))
            if len(self._kept) > MOST_DRAFTS:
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

    def chatting(self) -> AbstractContextManager[None]:
        return _one_of(self._chats, "chats")

    def checking(self) -> AbstractContextManager[None]:
        return _one_of(self._checks, "checks")

    def new_battle(self, arena: str, chat: ChatRequest, several_turns: bool, battle_id: str | None = None) -> Battle:
        resting = {model for model, at in list(self._failed_at.items()) if time.monotonic() < at + REST_SECONDS}
        with self.chatting():
            pair = battles.next_pair(self.platform, arena, resting)
            return battles.new_battle(
                self.platform, pair, chat, self._note_failure, several_turns=several_turns, battle_id=battle_id
            )

    def next_turn(self, battle_id: str, message: str, turn: int | None) -> Battle:
        with self.chatting():
            return battles.next_turn(self.platform, battle_id, message, turn, self._note_failure)

    def _note_failure(self, model_id: str) -> None:
        self._failed_at[model_id] = time.monotonic()

    def count(self, caller: Caller, what: str, limit: int) -> None:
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


class Visit:
    """One request, and the portal that it came to."""

    def __init__(self, request: Request) -> None:
        self.portal: Portal = request.app.state.portal
        self.request, self.platform = request, self.portal.platform

    @property
    def caller(self) -> Caller:
        """A form may carry a key, so this can change within a request."""
        caller: Caller = self.request.state.caller
        return caller

    @property
    def by_operator(self) -> bool:
        return self.caller.role == "operator"

    def count_heavy(self) -> None:
        """Counts a request that stores something or takes seconds against its own, lower limit."""
        limit = self.portal.settings.submissions_per_minute
        self.portal.count(self.caller, "submissions, checks, changes and downloads", limit)

    def require(self, *roles: Role) -> Self:
        """Refuses a caller who has none of these roles, and is no operator."""
        if (held := self.caller.role) is None:
            raise Refusal(401, "key", "This needs a key. Ask the operator for one.", is_input=False)
        if held not in ("operator", *roles):
            needed = " or ".join(_KEYS[role] for role in roles)
            raise Refusal(403, "key", f"This needs {needed}, and yours is {_KEYS[held]}.", is_input=False)
        return self

    def require_own(self, submission_id: str) -> str:
        """Refuses a caller who does not own the submission, and returns its track."""
        track, owner = track_and_owner(self.platform, submission_id)
        if not self.caller.owns(owner):
            message = f"{submission_id} is not yours. Only its owner and the operator can do this."
            raise Refusal(403, "submission_id", message, is_input=False)
        return track

    def submitter(self, name: str | None) -> str:
        """The name to submit under."""
        if name is not None and not self.caller.owns(name):
            raise Refusal(403, "submitter", f"Your key submits as {self.caller.name}. Leave the name out.")
        return self.caller.name if name is None else name


class Paging(Frozen):
    offset: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=50, ge=1, le=MOST_IN_A_PAGE)


def _holding(scheme: str, *roles: Role, optional: bool = False) -> Callable[..., Awaitable[Visit]]:
    # The guard has read the header already. This declares it in the OpenAPI document.
    bearer = HTTPBearer(scheme_name=scheme, description=f"A key for: {', '.join(roles)}, operator", auto_error=False)

    async def visit(request: Request, _: Annotated[object, Depends(bearer)]) -> Visit:
        return Visit(request) if optional else Visit(request).require(*roles)

    return visit


async def _anyone(request: Request) -> Visit:
    return Visit(request)


Part = Annotated[Paging, Query()]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Anyone = Annotated[Visit, Depends(_anyone)]
Submitter = Annotated[Visit, Depends(_holding("submitter_key", "submitter"))]
OwnerOrPublic = Annotated[Visit, Depends(_holding("submitter_key", "submitter", optional=True))]
App = Annotated[Visit, Depends(_holding("app_key", "app"))]
KeyHolder = Annotated[Visit, Depends(_holding("any_key", "submitter", "app"))]
