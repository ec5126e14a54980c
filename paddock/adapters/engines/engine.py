"""One running engine."""

import json
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from paddock.adapters.engines.server import MODEL_NAME, Request, Server
from paddock.adapters.engines.switch import Switch
from paddock.adapters.ledger.leases import Lease
from paddock.adapters.load import Address, OnRead, timed_streams
from paddock.domain.answer import parse_stream
from paddock.domain.engine import Placement
from paddock.domain.errors import PaddockError, PlatformFault
from paddock.domain.stream import Read, Reply
from paddock.domain.text import printable
from paddock.domain.traffic.request import Chat

KEPT_LOG_BYTES = 2_000_000
LEAST_TIMEOUT_S = 120
RAN_WHILE_FROZEN = "the engine ran while it was frozen, which would slow the baseline"
# The last line of a traceback, after the prefixes that name a process and a logger.
_EXCEPTION = re.compile(
    r"^(\([^()\n]*\) )*(?:ERROR [^]\n]*\] )?(?P<said>[\w.]*(?:Error|Exception)\b(?::.*)?)$", re.MULTILINE
)
_BAD_FLAG = re.compile(r"^([\w. -]+): error: (?P<said>.*)$", re.MULTILINE)


class EngineFailure(PaddockError):
    """The engine itself crashed, hung or passed a limit."""


class FailedRequest(EngineFailure):
    """Its message may quote the engine."""

    def __init__(self, error: str) -> None:
        super().__init__(f"a request failed: {error}")


class RequestFailed(PlatformFault):
    """Of an untimed request. The message leaves out the engine's log, which several submissions may share."""

    def __init__(self, engine: "Engine", route: str, cause: str) -> None:
        super().__init__(f"The engine's {route} failed: {cause}.")
        self.owner = engine.lease.owner


class Ending(NamedTuple):
    """`cause` never quotes the engine. Only an ending that is its `own` counts against a submitter."""

    cause: str
    own: bool = False

    def error(self, owner: str) -> PaddockError:
        if self.own:
            return EngineFailure(self.cause)
        return PlatformFault(f"The engine of {owner} ended early: {self.cause.rstrip('.')}.")


@dataclass(frozen=True)
class Engine(ABC):
    """No request outlasts `deadline`, which is on the clock `time.perf_counter`.

    Only an engine on this machine can be frozen or measured. A pod shares its GPUs with no other.
    """

    lease: Lease
    request_timeout_s: float
    deadline: float = math.inf
    server: Server = field(kw_only=True)
    model_name: str = field(default=MODEL_NAME, kw_only=True)

    @abstractmethod
    def address(self) -> AbstractContextManager[Address]:
        """Raises `OSError` while there is nothing to connect to."""

    @abstractmethod
    def ending(self) -> Ending | None:
        """Why it ended, if it has."""

    def raise_if_ended(self) -> None:
        """`EngineFailure` if that was its own doing, and otherwise `PlatformFault`."""
        if ending := self.ending():
            raise ending.error(self.lease.owner)

    @property
    @abstractmethod
    def is_ready(self) -> bool:
        """It has answered, and has not ended."""

    def log(self) -> str:
        text = self._output(KEPT_LOG_BYTES).decode(errors="replace")
        return printable(text.replace("\r\n", "\n").replace("\r", "\n"))

    def _output(self, most_bytes: int) -> bytes:
        """The last that it printed, if that can be seen."""
        return b""

    def freeze(self) -> None:
        """Keeps it off a device that it shares with an engine which is being timed."""
        return

    def thaw(self) -> None:
        return

    def kept_still(self) -> AbstractContextManager[None]:
        """Fails if the frozen engine ran during the block."""
        return nullcontext()

    def switch(self) -> Switch:
        """Thaws and freezes it while it is timed."""
        return Switch()

    @property
    def memory_bytes(self) -> int:
        """What it takes of this machine's memory."""
        return 0

    def take_peak_memory(self) -> int:
        """The most that `memory_bytes` has been since this was last called."""
        return self.memory_bytes

    @property
    def placement(self) -> Placement:
        return Placement(node=self.lease.node, gpu_model=self.lease.gpu_model)

    @property
    def runtime_facts(self) -> dict[str, str]:
        """What Paddock knows of its environment, beside its image."""
        return {}

    def logged_request(self, prompt: Sequence[int] | str, chat: Chat, fields: Mapping[str, Any], salt: str) -> Request:
        return self.server.logged_request(prompt, chat, fields, salt)

    def post(self, route: str, request: Mapping[str, Any], timeout_s: float | None = None) -> Any:
        return self._json(route, *self.send(route, request, timeout_s or max(self.request_timeout_s, LEAST_TIMEOUT_S)))

    def get(self, route: str) -> Any:
        return self._json(route, *self.send_all(route, [None], LEAST_TIMEOUT_S)[0])

    def _json(self, route: str, reads: Sequence[Read], error: str | None) -> Any:
        if error:
            raise RequestFailed(self, route, error)
        return json.loads(b"".join(data for _, data in reads))

    def send(
        self, route: str, request: Mapping[str, Any], timeout_s: float = 0, on_read: OnRead | None = None
    ) -> tuple[list[Read], str | None]:
        """What arrived and when, and how the request failed, if it did."""
        return self.send_all(route, [request], timeout_s, on_read)[0]

    def complete(self, prompt: Sequence[int] | str, max_tokens: int, **settings: Any) -> Reply:
        """One greedy, timed completion. A failure is raised, as the engine's own or as the platform's."""
        return self.complete_all([(prompt, max_tokens)], **settings)[0]

    def complete_all(self, asked: Sequence[tuple[Sequence[int] | str, int]], **settings: Any) -> list[Reply]:
        """Sends these prompts at once, each with its number of tokens."""
        routes, bodies = zip(*(self.server.greedy_request(*each) for each in asked), strict=True)
        replies = [parse_stream(*result) for result in self.send_all(routes[0], [body | settings for body in bodies])]
        if error := next((reply.error for reply in replies if reply.error), None):
            self.raise_failed(error)
        return replies

    def raise_failed(self, error: str) -> NoReturn:
        """Raises what made a request fail: the engine's own failure, or the platform's."""
        self.raise_if_ending()
        raise FailedRequest(error)

    def raise_if_ending(self) -> None:
        """As `raise_if_ended`, after a failed request. The keeper looks once a second, and may know the real cause."""
        time.sleep(1.5)
        self.raise_if_ended()

    @contextmanager
    def thawed(self) -> Iterator[None]:
        self.thaw()
        try:
            yield
        finally:
            self.freeze()

    def send_all(
        self,
        route: str,
        requests: Sequence[Mapping[str, Any] | None],
        timeout_s: float = 0,
        on_read: OnRead | None = None,
    ) -> list[tuple[list[Read], str | None]]:
        try:
            with self.address() as address:
                bodies = [None if each is None else {"model": self.model_name, **each} for each in requests]
                left = max(self.deadline - time.perf_counter(), 0.001)
                return timed_streams(address, route, bodies, min(timeout_s or self.request_timeout_s, left), on_read)
        except OSError as error:
            return [([], f"cannot connect: {error.strerror or error}")] * len(requests)


def innermost_exception(log: str) -> str:
    """The first exception of a worker, or else of any process, or nothing. Later ones only pass it on."""
    found = list(_EXCEPTION.finditer(log)) or list(_BAD_FLAG.finditer(log))
    workers = [each for each in found if "Worker" in (each[1] or "") or "Core" in (each[1] or "")]
    return next((each["said"][:300] for each in workers or found), "")


def with_exception(cause: str, log: str) -> str:
    return f"{cause} ({exception})" if (exception := innermost_exception(log)) and exception not in cause else cause


def log_tail(log: str, lines: int = 20) -> str:
    return "\n".join([line[:240] for line in log.split("\n") if line.strip()][-lines:])
