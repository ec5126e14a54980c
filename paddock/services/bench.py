"""Times any OpenAI-compatible server. It needs no home."""

import gc
import logging
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from paddock.adapters.files import read_given
from paddock.adapters.load.exchange import Exchange
from paddock.adapters.load.generator import Generator
from paddock.adapters.load.open_files import allow_streams
from paddock.adapters.load.server import Server
from paddock.domain.bench import refusals
from paddock.domain.bench.answer import read_answer
from paddock.domain.bench.doubts import Strain, doubts, weighted_p99
from paddock.domain.bench.endpoint import Api, Endpoint
from paddock.domain.bench.load import Load
from paddock.domain.bench.report import Figures, Limits, Row, Sending, Spread, figures_of, row_of
from paddock.domain.errors import Refused
from paddock.domain.workload import MAX_WORKLOAD_BYTES, Prompt, read_workload

log = logging.getLogger("paddock")

MAX_HELD_BYTES = 2_000_000_000
PROGRESS_EVERY_S = 10
_READ_OVERHEAD_BYTES, _LISTING_TIMEOUT_S = 130, 10


@dataclass(frozen=True)
class Outcome:
    url: str
    figures: Figures
    strain: Strain
    warnings: list[str]
    rows: list[Row]


class _Unanswered(Exception):
    """The first request failed in a way that every request would."""


def read_prompts(file: Path) -> Sequence[Prompt]:
    return read_workload(read_given(file, MAX_WORKLOAD_BYTES), str(file)).prompts


def bench(endpoint: Endpoint, load: Load, prompts: Sequence[Prompt], limits: Limits, key_name: str) -> Outcome:
    """Sends the load, and reports on it. `key_name` is the environment variable that may hold the server's key."""
    key = os.environ.get(key_name, "").strip()
    if not re.fullmatch("[!-~]*", key):
        raise Refused(f"{key_name} holds a space or a character that no key has. Set it to the key alone.")
    allow_streams(min(load.concurrency, max(load.requests, load.warm_up)))
    try:
        server = Server.at_url(endpoint.base)
    except OSError as error:
        raise Refused(f"The host {endpoint.base.hostname} cannot be found: {error.strerror}. Check the URL.") from None
    for api in endpoint.apis:
        run = _Run(server, endpoint, api, load, prompts, key)
        try:
            return run.measure(limits)
        except _Unanswered as failure:
            cause = str(failure)
        if not refusals.is_of_the_route(cause):
            break
    served = run.listed_models() if cause.startswith("HTTP 4") else []
    raise Refused(refusals.explain(endpoint.url(api), cause, load.model, served, key_name, has_key=bool(key)))


class _Run:
    def __init__(
        self, server: Server, endpoint: Endpoint, api: Api, load: Load, prompts: Sequence[Prompt], key: str
    ) -> None:
        self._server, self._endpoint, self._api, self._load = server, endpoint, api, load
        self._prompts, self._key, self._name = prompts, key, f"bench-{secrets.token_hex(4)}"
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._is_answered = False

    def measure(self, limits: Limits) -> Outcome:
        load = self._load
        with _no_collections(), Generator(self._server, load.timeout_s, keep_alive=True) as generator:
            # These take the prompts that follow the timed ones, so that they leave nothing in a prefix cache.
            self._send(generator, range(load.requests, load.requests + load.warm_up), None)
            due_s, cpu_before = load.due_s(), time.process_time()
            ended = self._send(generator, range(load.requests), due_s)
            cpu_s, began = time.process_time() - cpu_before, ended[0].due
            rows = [self._row(exchange, began, limits) for exchange in ended]
        figures = figures_of(rows)
        # Some servers answer an unknown model with a 400.
        is_refused = not figures.completed and (cause := next(iter(figures.errors))).startswith("HTTP 400")
        if is_refused and load.model not in (self.listed_models() or [load.model]):
            raise _Unanswered(cause)
        strain = Strain(
            late_send_ms=Spread.of([row.late_ms for row in rows]).p99 or 0,
            late_read_ms=weighted_p99(generator.read_delays, generator.read_counts) * 1000,
            cpu_share=cpu_s / figures.duration_s,
            kernel_times=generator.has_kernel_times,
        )
        warnings = list(doubts(figures, rows, strain, is_paced=load.rate is not None))
        if len(rows) < load.requests:
            warnings += [f"It stopped after {len(rows)} requests, whose replies take {MAX_HELD_BYTES / 1e9:g} GB."]
        return Outcome(self._endpoint.url(self._api), figures, strain, warnings, rows)

    def listed_models(self) -> list[str]:
        message = self._server.request("GET", self._endpoint.models_route, headers=self._headers)
        with Generator(self._server, _LISTING_TIMEOUT_S) as generator:
            (listing,) = generator.run([message], 1)
        return refusals.model_names(b"".join(data for _, data in listing.reads))

    def _send(self, generator: Generator, numbers: range, due_s: Sequence[float] | None) -> list[Exchange]:
        route, held, told = self._endpoint.route(self._api), 0, time.perf_counter()
        body = cache(lambda at: self._load.body(self._api, self._prompts[at]))

        def messages() -> Iterator[bytes]:
            for number in numbers:
                if held > MAX_HELD_BYTES:
                    return
                headers = {**self._headers, "X-Request-Id": f"{self._name}-{number}"}
                yield self._server.request("POST", route, body(number % len(self._prompts)), headers)

        ended = []
        for exchange in generator.run(messages(), min(self._load.concurrency, len(numbers)), due_s):
            if not self._is_answered and refusals.is_of_the_setup(exchange.error or "") and not generator.is_answered:
                raise _Unanswered(self._without_key(exchange.error))
            self._is_answered = self._is_answered or exchange.status == 200
            ended.append(exchange)
            held += exchange.size + _READ_OVERHEAD_BYTES * len(exchange.reads)
            if exchange.ended > told + PROGRESS_EVERY_S:
                told = exchange.ended
                log.info("%d of %d requests have ended", len(ended), len(numbers))
        return sorted(ended, key=lambda exchange: exchange.number)

    def _row(self, exchange: Exchange, began: float, limits: Limits) -> Row:
        answer, exchange.reads = read_answer(exchange.reads, exchange.error), []
        sending = Sending(
            request_id=f"{self._name}-{exchange.number}",
            prompt_line=self._prompts[exchange.number % len(self._prompts)].line,
            due_s=exchange.due - began,
            ended_s=exchange.ended - began,
            queued_ms=max(exchange.ready - exchange.due, 0) * 1000,
            late_ms=(exchange.started - exchange.ready) * 1000,
        )
        return row_of(sending, replace(answer, error=self._without_key(answer.error)), limits)

    def _without_key(self, error: str | None) -> str | None:
        """The error with the key hidden, as some servers quote it. A key as short as a word is a placeholder."""
        return error.replace(self._key, "[key]") if error and len(self._key) >= 8 else error


@contextmanager
def _no_collections() -> Iterator[None]:
    """Turns the garbage collector off, since one collection over a long run's reads would stall every stream."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
