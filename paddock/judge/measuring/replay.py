"""One unbroken replay of a stretch on each engine, in slices, and on each engine's own clock.

Only one engine runs at a time. Its clock stands still while it is frozen, so its requests fall due, and its tokens are
stamped, as if it had the machine to itself. Both engines meet the same noise, and neither meets the other.
"""

import json
import logging
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from paddock.adapters.engines.engine import RAN_WHILE_FROZEN, Engine, EngineFailure
from paddock.adapters.load import server_of
from paddock.adapters.load.exchange import Exchange
from paddock.adapters.load.generator import Generator
from paddock.adapters.load.open_files import allow_streams
from paddock.domain.answer import parse_stream
from paddock.domain.stream import Reply, is_refusal
from paddock.judge.evidence import Question, Role, Stretch
from paddock.judge.measuring.sides import baseline_faults

log = logging.getLogger("paddock")

# A slice's length is random, so that nothing periodic falls in step with it.
SLICE_S = (0.07, 0.13)
# An engine that has had no request for this long has nothing left to do, so its clock skips to the next.
LONGEST_IDLE_S = 0.5
# Stopping an engine's threads takes a little of their time. Beyond this, and this share of the replay, it is cheating.
STOLEN_S, STOLEN_SHARE = 0.1, 0.02
_TURNS_BEFORE_PINNING = 2
_LOOK_AGAIN_S, _NOTABLE_SILENCE_S, _LEAST_STALL_S = 0.001, 30, 5


@dataclass
class Patience:
    """Past the `deadline`, on `time.monotonic`, a silence of `least_s` is a stall, if it is far the longest."""

    deadline: float = math.inf
    least_s: float = 0
    longest_silence_s: float = 0

    def limit_s(self, engine: Engine, in_flight: int) -> float:
        if time.monotonic() < self.deadline:
            return engine.request_timeout_s
        return min(
            engine.request_timeout_s, max(_LEAST_STALL_S, self.least_s, max(10, in_flight) * self.longest_silence_s)
        )


def replay(
    engines: Mapping[Role, Engine],
    stretch: Stretch,
    salt: str,
    *,
    sliced: bool,
    patience: Patience,
    undisturbed: Callable[[], AbstractContextManager[None]] = nullcontext,
    on_one_core: bool = False,
) -> Stretch:
    """The stretch with these frozen engines' replies. They take turns in the order given. A failure is raised.

    A free question's refusal is its reply. Requests with one `salt` share a prefix cache. Unless it is `sliced`, a
    turn lasts for the whole stretch. Engines in slices compute `on_one_core`, and whole turns can too.
    """
    with ExitStack() as held:
        runs = [_Run(role, engine, patience) for role, engine in engines.items()]
        for run in runs:
            held.enter_context(run.replaying(stretch, salt))
        core, turns = None, 0
        for run in runs if on_one_core else ():
            core = run.switch.pin(core)
        while unfinished := [run for run in runs if not run.is_finished]:
            for run in unfinished:
                with undisturbed():
                    run.take_turn(random.uniform(*SLICE_S) if sliced else math.inf)
                # By now it is clear which thread computes. On one core, both engines meet the same neighbours.
                if turns == _TURNS_BEFORE_PINNING:
                    core = run.switch.pin(core)
            turns += 1
    waited = {run.role: share for run in runs if (share := run.waited) is not None}
    replies = {run.role: run.replies() for run in runs}
    return stretch.but(replies=stretch.replies | replies, waited=stretch.waited | waited)


def request_of(engine: Engine, question: Question, salt: str) -> tuple[str, dict[str, Any]]:
    tokens, chat = question.prompt_tokens, question.messages
    if question.is_free:
        return engine.logged_request(question.text or tokens, chat, question.fields, salt)
    settings = question.sampling.model_dump(exclude_defaults=True) | question.fields
    return engine.server.timed_request(tokens, chat, question.reply_length, settings, salt)


class _Run:
    """One engine's way through a stretch."""

    def __init__(self, role: Role, engine: Engine, patience: Patience) -> None:
        self.role, self._engine, self._patience, self.switch = role, engine, patience, engine.switch()
        self.is_finished, self._ended = False, list[Exchange]()
        self._began = self._frozen_at = time.perf_counter()
        self._ran_s = self._charged_s = self._silent_s = 0.0

    @contextmanager
    def replaying(self, stretch: Stretch, salt: str) -> Iterator[None]:
        engine, clients = self._engine, stretch.level.concurrency or len(stretch.questions)
        allow_streams(2 * clients)
        with ExitStack() as held:
            with self._blamed():
                try:
                    server = server_of(held.enter_context(engine.address()))
                except OSError as error:
                    engine.raise_failed(f"cannot connect: {error.strerror or error}")
            self._questions, messages = stretch.questions, []
            for each in stretch.questions:
                route, body = request_of(engine, each, salt)
                messages.append(
                    server.request("POST", route, json.dumps({"model": engine.model_name, **body}).encode())
                )
            # A request may have to wait for all the others.
            self._generator = held.enter_context(Generator(server, engine.request_timeout_s * clients))
            self._generator.longest_idle_s = LONGEST_IDLE_S
            self._steps = self._generator.steps(messages, clients, stretch.due_s, stretch.follows)
            held.enter_context(self.switch.timing())
            yield
        self._require_stillness()

    def take_turn(self, seconds: float) -> None:
        """A wait runs on while its engine is frozen, so a turn ends only while that computes, or has no request."""
        generator, switch, began = self._generator, self.switch, time.perf_counter()
        generator.paused_s += began - self._frozen_at
        switch.thaw()
        self._require_stillness()
        generator.paused_s -= switch.stolen_s - self._charged_s
        self._charged_s = switch.stolen_s
        with self._blamed():
            while not self.is_finished:
                left_s = began + seconds - time.perf_counter()
                if left_s <= 0 and (not generator.in_flight or switch.is_computing()):
                    break
                self._step(min(max(left_s, _LOOK_AGAIN_S), 0.5))
            switch.freeze()
            # What it wrote before it froze belongs to this turn.
            self._step(0)
        self._frozen_at = time.perf_counter()
        self._ran_s += self._frozen_at - began
        switch.settle()

    @property
    def waited(self) -> float | None:
        return None if (seconds := self.switch.waited_s()) is None else seconds / self._ran_s

    def replies(self) -> tuple[Reply, ...]:
        ended = sorted(self._ended, key=lambda each: each.number)
        replies = [parse_stream(e.reads, e.error).but(sent_ms=(e.due - ended[0].due) * 1000) for e in ended]
        if error := next((reply.error for reply in replies if reply.error and not is_refusal(reply.error)), None):
            with self._blamed():
                self._engine.raise_failed(error)
        return tuple(replies)

    def _step(self, longest_s: float) -> None:
        """One look at the sockets."""
        generator, before_s = self._generator, self._silent_s
        generator.wake_at = generator.now() + longest_s
        for exchange in self._steps:
            if exchange is None:
                break
            if exchange.error and not (self._questions[exchange.number].is_free and is_refusal(exchange.error)):
                self._engine.raise_failed(exchange.error)
            self._ended.append(exchange)
        else:
            self.is_finished = True
        self._silent_s = silent_s = generator.silent_s
        if silent_s < before_s:
            self._patience.longest_silence_s = max(self._patience.longest_silence_s, before_s)
        if before_s < _NOTABLE_SILENCE_S <= silent_s:
            log.warning("The %s has sent nothing for %d s", self.role, _NOTABLE_SILENCE_S)
        if silent_s > self._patience.limit_s(self._engine, generator.in_flight):
            self._engine.raise_failed(f"it stalled, and sent nothing for {silent_s:.0f} s")

    def _require_stillness(self) -> None:
        """A signal cannot hold a process that does not want to be held, as its own timer can send it SIGCONT."""
        if self.switch.stolen_s > STOLEN_S + STOLEN_SHARE * (time.perf_counter() - self._began):
            with self._blamed():
                self._engine.raise_if_ended()
                raise EngineFailure(RAN_WHILE_FROZEN)

    def _blamed(self) -> AbstractContextManager[None]:
        return baseline_faults(self._engine) if self.role == "baseline" else nullcontext()
