"""One running engine."""

import math
import os
import secrets
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from domain.errors import PaddockError, PlatformFault
from domain.stream import Read, Reply, parse_stream
from domain.text import printable
from resources import processes
from resources.engines import keeper, tree
from resources.ledger.leases import Lease
from resources.load import OnRead, timed_streams

SOCKET = "engine.sock"
MODEL_NAME = "model"
_KEPT_LOG_BYTES = 2_000_000


class EngineFailure(PaddockError):
    """The engine itself crashed, hung or passed a limit."""


class FailedRequest(EngineFailure):
    """Its message may quote the engine."""

    def __init__(self, error: str) -> None:
        super().__init__(f"a request failed: {error}")


@dataclass(frozen=True)
class Engine:
    """No request outlasts `deadline`, which is on the clock `time.perf_counter`."""

    lease: Lease
    folder: Path
    request_timeout_s: float
    deadline: float = math.inf

    @contextmanager
    def socket(self) -> Iterator[str]:
        """A short path to the socket. The engine can write there, so a link to some other socket is not followed."""
        descriptor = os.open(self.folder / keeper.RUN / SOCKET, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                raise ConnectionRefusedError("its socket was replaced by something else")
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(descriptor)

    def stream(self, prompt: Sequence[int] | str, max_tokens: int) -> Reply:
        """One greedy, timed completion. A failure is in the reply's `error`."""
        return parse_stream(*self.send("/v1/completions", _greedy(prompt, max_tokens)))

    def send(
        self, route: str, request: Mapping[str, Any], timeout_s: float = 0, on_read: OnRead | None = None
    ) -> tuple[list[Read], str | None]:
        """What arrived and when, and how the request failed, if it did."""
        return self._send_all(route, [request], timeout_s, on_read)[0]

    def complete(self, prompt: Sequence[int] | str, max_tokens: int, **settings: Any) -> Reply:
        """As `stream`, but a failure is raised, as the engine's own or as the platform's."""
        return self.complete_all([(prompt, max_tokens)], **settings)[0]

    def complete_all(self, asked: Sequence[tuple[Sequence[int] | str, int]], **settings: Any) -> list[Reply]:
        """Sends these prompts at once, each with its number of tokens."""
        requests = [{**_greedy(prompt, max_tokens), **settings} for prompt, max_tokens in asked]
        replies = [parse_stream(*result) for result in self._send_all("/v1/completions", requests)]
        if error := next((reply.error for reply in replies if reply.error), None):
            # The keeper looks once a second, and it may know the real cause.
            time.sleep(1.5)
            self.raise_if_ended()
            raise FailedRequest(error)
        return replies

    def raise_if_ended(self) -> None:
        alive, file = processes.find(self.lease.keeper), self.folder / keeper.ENDING
        if file.exists():
            ending = keeper.Ending.model_validate_json(file.read_bytes())
            if not ending.by_platform:
                raise EngineFailure(ending.cause)
            raise PlatformFault(f"The engine of {self.lease.owner} ended early: {ending.cause}.")
        if not alive:
            raise PlatformFault(f"The engine of {self.lease.owner} ended early: its keeper was killed.")

    @property
    def is_ready(self) -> bool:
        ended = (self.folder / keeper.ENDING).exists() or not processes.find(self.lease.keeper)
        return self.lease.start_seconds is not None and not ended

    def freeze(self) -> None:
        # An idle vLLM worker spins, and would slow the engine being timed.
        if root := processes.find(self.lease.keeper):
            tree.freeze(root)

    def thaw(self) -> None:
        if root := processes.find(self.lease.keeper):
            tree.thaw(root)

    @contextmanager
    def thawed(self) -> Iterator[None]:
        self.thaw()
        try:
            yield
        finally:
            self.freeze()

    @contextmanager
    def kept_still(self) -> Iterator[None]:
        """Fails if the frozen engine ran during the block, even if the block failed too: that may be why it did.

        A signal cannot hold a process that does not want to be held, as its own timer can send it SIGCONT.
        """
        root = processes.find(self.lease.keeper)
        before = tree.activity(root) if root else None

        def check() -> None:
            if root and tree.activity(root) != before:
                self.raise_if_ended()
                raise EngineFailure("the engine ran while it was frozen, which would slow the baseline")

        try:
            yield
        except PaddockError:
            check()
            raise
        check()

    @property
    def memory_bytes(self) -> int:
        root = processes.find(self.lease.keeper)
        return tree.memory(root) if root else 0

    def log(self) -> str:
        try:
            with (self.folder / keeper.LOG).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_LOG_BYTES))
                return printable(
                    file.read(_KEPT_LOG_BYTES).decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
                )
        except FileNotFoundError:
            return ""

    def _send_all(
        self, route: str, requests: Sequence[Mapping[str, Any]], timeout_s: float = 0, on_read: OnRead | None = None
    ) -> list[tuple[list[Read], str | None]]:
        try:
            with self.socket() as socket:
                bodies = [{"model": MODEL_NAME, **request} for request in requests]
                left = max(self.deadline - time.perf_counter(), 0.001)
                return timed_streams(socket, route, bodies, min(timeout_s or self.request_timeout_s, left), on_read)
        except OSError as error:
            return [([], f"cannot connect: {error.strerror or error}")] * len(requests)


def _greedy(prompt: Sequence[int] | str, max_tokens: int) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_token_ids": True,
        # The text is then all that the tokens spell, and can be checked against them.
        "skip_special_tokens": False,
        # With a salt of its own, a request finds nothing in the prefix cache.
        "cache_salt": secrets.token_hex(16),
    }


def log_tail(log: str, lines: int = 20) -> str:
    return "\n".join([line[:240] for line in log.split("\n") if line.strip()][-lines:])
