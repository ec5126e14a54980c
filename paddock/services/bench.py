"""Times any OpenAI-compatible server. It needs no home."""

import logging
import os
import re
import secrets
import threading
import time
from array import array
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from ipaddress import ip_address
from typing import Any
from urllib.request import getproxies, proxy_bypass

from paddock.adapters.load.connection import Server
from paddock.adapters.load.exchange import Exchange
from paddock.adapters.load.generator import Generator
from paddock.adapters.load.open_files import allow_streams
from paddock.adapters.spool import Spool
from paddock.domain.answer import read_answer
from paddock.domain.bench import refusals
from paddock.domain.bench.doubts import Strain, doubts, weighted_p99, wrong_lengths
from paddock.domain.bench.endpoint import Api, Endpoint
from paddock.domain.bench.load import Load, tagged
from paddock.domain.bench.report import Figures, Limits, Row, Sending, Spread, figures_of, row_of
from paddock.domain.errors import Refused
from paddock.domain.traffic.filling import Filler
from paddock.domain.traffic.request import Request, Traffic
from paddock.services.traffic import find_model, no_collections

log = logging.getLogger("paddock")

MAX_HELD_BYTES = 20_000_000_000
PROGRESS_EVERY_S = 10
_LISTING_TIMEOUT_S, _BAD_REQUEST = 10, ("HTTP 400", "HTTP 422")


@dataclass(frozen=True)
class Outcome:
    url: str
    figures: Figures
    strain: Strain
    warnings: list[str]
    rows: Sequence[Row]


class _Unanswered(Exception):
    """The first request failed in a way that every request would."""


class _TextOnly(Exception):
    """The server takes no token ids."""


def bench(
    endpoint: Endpoint, load: Load, traffic: Traffic, limits: Limits, key_name: str, tokenizer: str | None = None
) -> Outcome:
    """Sends the load, and reports on it. `key_name` is the environment variable that may hold the server's key."""
    key = key_in(key_name) if key_name else ""
    allow_streams(min(load.concurrency, max(load.requests, load.warm_up)))
    server = server_at(endpoint)

    def again(change: str, **fields: Any) -> Outcome:
        outcome = bench(endpoint, replace(load, **fields), traffic, limits, key_name, tokenizer)
        return replace(outcome, warnings=[*outcome.warnings, change])

    for api in endpoint.apis:
        run = _Run(server, endpoint, api, load, traffic, key, tokenizer or load.model)
        try:
            return run.measure(limits)
        except _TextOnly:
            return again("The server takes no token ids, so the prompts were sent as text.", sends_ids=False)
        except _Unanswered as failure:
            cause = str(failure)
        if not refusals.is_of_the_route(cause):
            break
    served = run.listed_models() if cause.startswith("HTTP 4") else []
    if run.sends_salt and cause.startswith(_BAD_REQUEST) and load.model in (served or [load.model]):
        change = "It was sent again without cache_salt, and each text began with a tag in its place."
        return again(change, sends_salt=False, tags_text=True)
    variable = key_name or "a variable that --key-env names"
    raise Refused(refusals.explain(run.url, cause, load.model, served, variable, has_key=bool(key)))


def key_in(variable: str) -> str:
    if not re.fullmatch("[!-~]*", key := os.environ.get(variable, "").strip()):
        raise Refused(f"{variable} holds a space or a character that no key has. Set it to the key alone.")
    return key


def is_safe_for_a_key(endpoint: Endpoint) -> bool:
    """Whether what is sent there is encrypted, or stays on this machine."""
    hosts = (ip_address(address[0]) for _, address in server_at(endpoint).places)
    return endpoint.base.scheme == "https" or all(host.is_loopback or host.is_unspecified for host in hosts)


def server_at(endpoint: Endpoint) -> Server:
    try:
        return Server.at_url(endpoint.base)
    except OSError as error:
        raise Refused(f"The host {endpoint.base.hostname} cannot be found: {error.strerror}. Check the URL.") from None


@cache
def _filling(model: str) -> tuple[Filler, Any]:
    tokenizer = find_model(model, "--tokenizer").tokenizer()
    return Filler(lambda text: tokenizer.encode(text, add_special_tokens=False).ids), tokenizer.decode


class _Run:
    def __init__(
        self, server: Server, endpoint: Endpoint, api: Api, load: Load, traffic: Traffic, key: str, tokenizer: str
    ) -> None:
        self._server, self._endpoint, self._api, self._load = server, endpoint, api, load
        self._traffic, self._key, self._name = traffic, key, f"bench-{secrets.token_hex(4)}"
        self._headers = ({"Authorization": f"Bearer {key}"} if key else {}) | dict(endpoint.headers)
        self._tokenizer, self._is_answered = tokenizer, False
        self.url = endpoint.url(self._api_of(traffic.requests[0]))
        has_own_prompts = not all(request.input_length for request in traffic.requests)
        self.sends_salt = load.sends_salt and not load.reuses_cache and has_own_prompts
        if any(each.input_length or (each.token_ids and not self._sends_ids(each)) for each in traffic.requests):
            _filling(tokenizer)

    def measure(self, limits: Limits) -> Outcome:
        load = self._load
        # One collection over a long run's reads would stall every stream.
        with no_collections(), Generator(self._server, load.timeout_s, keep_alive=True) as generator:
            # These take the prompts that follow the timed ones, so that they leave nothing in a prefix cache.
            self._send(generator, range(load.requests, load.requests + load.warm_up), None)
            due_s, cpu_before = load.due_s(self._traffic.times_s), time.process_time()
            ended = self._send(generator, range(load.requests), due_s)
            cpu_s = time.process_time() - cpu_before
        rows, began, late_ms = Spool[Row](), ended[0].due, array("d")
        for exchange in ended:
            rows.append(row := self._row(exchange, began, limits))
            late_ms.append(row.late_ms)
        figures = figures_of(rows)
        # Some servers answer an unknown model, or an unknown field, with a 400.
        is_refused = not figures.completed and (cause := next(iter(figures.errors))).startswith(_BAD_REQUEST)
        if is_refused and (self.sends_salt or load.model not in (self.listed_models() or [load.model])):
            raise _Unanswered(cause)
        strain = Strain(
            late_send_ms=Spread.of(late_ms).p99 or 0,
            late_read_ms=weighted_p99([*generator.read_delays], [*generator.read_delays.values()]) * 1000,
            cpu_share=cpu_s / figures.duration_s,
            kernel_times=generator.has_kernel_times,
        )
        warnings = list(doubts(figures, rows, strain, is_paced=due_s is not None))
        if (base := self._endpoint.base).scheme in getproxies() and not proxy_bypass(base.netloc):
            warnings += [f"{base.scheme.upper()}_PROXY is set, and is not used: a proxy would be timed too."]
        warnings += wrong_lengths(load, self._traffic.requests, rows)
        if len(rows) < load.requests:
            warnings += [f"It stopped after {len(rows)} requests, whose replies take {MAX_HELD_BYTES / 1e9:g} GB."]
        return Outcome(self.url, figures, strain, warnings, rows)

    def listed_models(self) -> list[str]:
        listing = self._ask("GET", self._endpoint.models_route)
        return refusals.model_names(b"".join(data for _, data in listing.reads))

    @cached_property
    def _takes_only_text(self) -> bool:
        """Asked with the shortest of requests, since a real one may have been refused for its length."""
        load, route = replace(self._load, max_tokens=1), self._endpoint.route("completions")
        ids, text = Request(line=0, token_ids=[100]), Request(line=0, messages=({"role": "user", "content": "Hello"},))
        statuses = (self._ask("POST", route, load.body("completions", each)).status for each in (ids, text))
        return next(statuses) != 200 and next(statuses) == 200

    def _ask(self, method: str, route: str, body: bytes = b"") -> Exchange:
        with Generator(self._server, _LISTING_TIMEOUT_S) as generator:
            (exchange,) = generator.run([self._server.request(method, route, body, self._headers)], 1)
        return exchange

    def _request(self, number: int) -> Request:
        return self._traffic.requests[number % len(self._traffic.requests)]

    def _api_of(self, request: Request) -> Api:
        return "completions" if request.is_raw and "completions" in self._endpoint.apis else self._api

    def _sends_ids(self, request: Request) -> bool:
        return self._load.sends_ids and self._api_of(request) == "completions"

    def _message(self, number: int) -> bytes:
        """Each pass over the traffic has a salt of its own, as has the warm-up, and so finds nothing in a cache."""
        load, request, (passes, at) = self._load, self._request(number), divmod(number, len(self._traffic.requests))
        salt = str(load.seed) if load.reuses_cache else f"{self._name}-{passes}{'-warm' * (number >= load.requests)}"
        if request.input_length:
            request = request.but(token_ids=_filling(self._tokenizer)[0].fill(request, at, salt))
        # A server may ignore cache_salt, so text that is sent a second time is made to differ.
        if request.messages and not load.reuses_cache and (load.tags_text or passes):
            request = tagged(request, salt)
        if request.token_ids and not self._sends_ids(request):
            text = _filling(self._tokenizer)[1](request.token_ids)
            request = request.but(messages=({"role": "user", "content": text},), token_ids=None)
        api = self._api_of(request)
        body = load.body(api, request, salt if self.sends_salt else "")
        headers = {"X-Request-Id": f"{self._name}-{number}", **self._headers}
        return self._server.request("POST", self._endpoint.route(api), body, headers)

    def _send(self, generator: Generator, numbers: range, due_s: Sequence[float] | None) -> Spool[Exchange]:
        ended = Spool[Exchange]()
        messages = (self._message(number) for number in numbers if ended.size < MAX_HELD_BYTES)
        passes = range(0, len(numbers), len(self._traffic.requests)) if not numbers.start else ()
        follows = {start + at: start + before for start in passes for at, before in self._traffic.follows.items()}
        with _progress(ended, len(numbers), self._load.timeout_s):
            for exchange in generator.run(messages, min(self._load.concurrency, len(numbers)), due_s, follows):
                is_first = not self._is_answered and not generator.is_answered
                if is_first and refusals.is_of_the_setup(exchange.error or ""):
                    raise _Unanswered(self._without_key(exchange.error))
                if is_first and exchange.status in (400, 422, 500) and self._is_refused_for_ids(exchange.number):
                    raise _TextOnly
                self._is_answered = self._is_answered or exchange.status == 200
                ended.append(exchange, exchange.number)
        ended.sort()
        return ended

    def _is_refused_for_ids(self, number: int) -> bool:
        request = self._request(number)
        return not request.messages and self._sends_ids(request) and self._takes_only_text

    def _row(self, exchange: Exchange, began: float, limits: Limits) -> Row:
        answer = read_answer(exchange.reads, exchange.error)
        sending = Sending(
            request_id=f"{self._name}-{exchange.number}",
            prompt_line=self._request(exchange.number).line,
            due_s=exchange.due - began,
            ended_s=exchange.ended - began,
            queued_ms=max(exchange.ready - exchange.due, 0) * 1000,
            late_ms=(exchange.started - exchange.ready) * 1000,
        )
        row = row_of(sending, replace(answer, error=self._without_key(answer.error)), limits)
        return replace(row, sent_again=True) if exchange.was_sent_again else row

    def _without_key(self, error: str | None) -> str | None:
        """The error with the key hidden, as some servers quote it. A key as short as a word is a placeholder."""
        for secret in (self._key, *(value.split()[-1] for value in self._endpoint.headers.values())):
            error = error.replace(secret, "[key]") if error and len(secret) >= 8 else error
        return error


@contextmanager
def _progress(ended: Sized, requests: int, timeout_s: float) -> Iterator[None]:
    """Logs from a thread, so that a server that stalls does not leave the run silent."""
    over = threading.Event()

    def tell() -> None:
        while not over.wait(PROGRESS_EVERY_S):
            log.info("%d of %d requests have ended. Each may take %g s.", len(ended), requests, timeout_s)

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        over.set()
