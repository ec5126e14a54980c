"""Many exchanges on one thread. An event loop would cost more for each token, and would swallow Dagster's Ctrl-C."""

import math
import selectors
import ssl
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Self

from paddock.adapters.load.connection import Connection, SecureConnection, Server, wall_offset
from paddock.adapters.load.exchange import Exchange, OnRead

_AHEAD = 64
Unsent = tuple[float, int, float, bytes]
"""A message's rank, number, earliest second and bytes. In a closed loop ranks are equal, so a next turn goes first."""
# Replies are read between these, or the first streams of a burst would wait for the last to be sent.
_STARTS_PER_TURN = 8
# Waking costs more than reading does. Where the kernel notes arrivals, many streams are read in turns this far apart.
_TURN_S, _MANY_STREAMS = 0.001, 64
_POLL_STEP_S, _TO_MAKE_ONE_S = 0.001, 0.003
Follows = Mapping[int, int] | None


class Backlog:
    """The messages that are still to be sent. Only the next few exist, so that a long trace takes little memory.

    `ready` is a heap of those that wait for no other. It is empty only if there is none.
    """

    def __init__(self, messages: Iterable[bytes], due_s: Sequence[float] | None, follows: Mapping[int, int]) -> None:
        self._coming, self._due_s, self._follows = enumerate(messages), due_s, follows
        self.ready, self._held, self._unended = list[Unsent](), dict[int, Unsent](), set[int]()
        self.make(_AHEAD)

    def make(self, enough: int) -> bool:
        """Makes messages until `enough` are ready, or a few dozen are. Says whether it made any."""
        before = len(self._unended)
        while len(self.ready) < min(enough, _AHEAD) and (coming := next(self._coming, None)):
            number, message = coming
            due_s = self._due_s[number] if self._due_s else 0
            if (earlier := self._follows.get(number, -1)) in self._unended:
                self._held[earlier] = (due_s, number, due_s, message)
            else:
                heappush(self.ready, (due_s, number, due_s, message))
            self._unended.add(number)
        return len(self._unended) > before

    def end(self, number: int, ended_s: float) -> None:
        self._unended.remove(number)
        if number in self._held:
            due_s, following, _, message = self._held.pop(number)
            heappush(self.ready, (max(due_s, ended_s) if self._due_s else 0, following, max(due_s, ended_s), message))


@dataclass(eq=False, slots=True)
class _Stream:
    exchange: Exchange
    connection: Connection
    is_reused: bool
    places_left: int


class Generator:
    """With `keep_alive`, a connection serves one request after another.

    `read_delays` counts the sockets read, by the longest that bytes lay unread in their turn, in seconds.

    Requests are due, and replies are timed, by a clock of its own, which is `paused_s` behind `perf_counter`. No step
    waits past `wake_at` on that clock. Where nothing is in flight for over `longest_idle_s`, it skips the rest.
    """

    def __init__(
        self, server: Server, timeout_s: float, *, keep_alive: bool = False, on_read: OnRead | None = None
    ) -> None:
        self._server, self._timeout_s, self._keep_alive, self._on_read = server, timeout_s, keep_alive, on_read
        self._selector = selectors.DefaultSelector()
        self._running: OrderedDict[Exchange, _Stream] = OrderedDict()
        self._sending: set[_Stream] = set()
        self._idle: list[Connection] = []
        self._ended: deque[Exchange] = deque()
        self._looked = 0.0
        self.read_delays = Counter[float]()
        self.has_kernel_times = False
        self.paused_s, self.wake_at, self.longest_idle_s, self._heard = 0.0, math.inf, math.inf, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in [*self._idle, *(stream.connection for stream in self._running.values())]:
            connection.socket.close()
        self._selector.close()

    @property
    def is_answered(self) -> bool:
        """Whether a reply is on its way."""
        return any(exchange.status == 200 for exchange in self._running)

    @property
    def in_flight(self) -> int:
        return len(self._running)

    @property
    def silent_s(self) -> float:
        """How long the server has had a request, and sent nothing."""
        return self.now() - max(self._heard, next(iter(self._running)).started) if self._running else 0

    def now(self) -> float:
        return time.perf_counter() - self.paused_s

    def run(
        self, messages: Iterable[bytes], clients: int, due_s: Sequence[float] | None = None, follows: Follows = None
    ) -> Iterator[Exchange]:
        """Yields each as it ends. Without `due_s`, which count from now, each is due when a client takes it.

        A message that `follows` an earlier one, by number, is not due until that one has ended.
        """
        return filter(None, self.steps(messages, clients, due_s, follows))

    def steps(
        self, messages: Iterable[bytes], clients: int, due_s: Sequence[float] | None = None, follows: Follows = None
    ) -> Iterator[Exchange | None]:
        """As `run`, but it also yields None after each look at the sockets, so that the caller can pause it."""
        backlog = Backlog(messages, due_s, follows or {})
        free_since, ready = deque([began := self.now()] * clients), backlog.ready
        while ready or self._running:
            next_start = math.inf
            for turn in range(_STARTS_PER_TURN + 1):
                if not ready or not free_since:
                    break
                now, (_, number, earliest_s, message) = self.now(), ready[0]
                due = began + earliest_s if due_s else now
                if due > now or turn == _STARTS_PER_TURN:
                    next_start = due
                    break
                heappop(ready)
                self._start(Exchange(number, message, due, max(free_since.popleft(), began + earliest_s), now))
                backlog.make(1)
            if not self._ended:
                if not self._running and math.isfinite(next_start):
                    self.paused_s -= max(next_start - self.now() - self.longest_idle_s, 0)
                has_time = next_start > self.now() + _TO_MAKE_ONE_S
                self._turn(0 if has_time and backlog.make(len(ready) + 1) else next_start)
            while self._ended:
                free_since.append((exchange := self._ended.popleft()).ended)
                backlog.end(exchange.number, exchange.ended - began)
                yield exchange
            yield None

    def _turn(self, next_start: float) -> None:
        ready = self._wait(min(next_start, self._first_deadline(), self.wake_at))
        self._looked = oldest = self.now()
        offset, sending, on_read = wall_offset(), self._sending, self._on_read
        for key, events in ready:
            stream: _Stream = key.data
            connection = stream.connection
            try:
                if sending and stream in sending:
                    self._flush(stream)
                if not events & selectors.EVENT_READ or (data := connection.read(offset)) is None:
                    if not connection.is_open:
                        self._flush(stream)
                    continue
            except OSError as error:
                self._broke(stream, _cause(error))
                continue
            if (arrived := connection.arrived - self.paused_s) < oldest:
                oldest = arrived
            if not data and not stream.exchange.size:
                self._broke(stream, "the server closed it", was_read=connection.is_delivered())
            elif stream.exchange.take(data, arrived, on_read):
                self._end(stream, arrived)
        now = self.now()
        if ready:
            self._heard = now
            self.read_delays[int((now - oldest) * 1e4) / 1e4] += len(ready)
        while self._first_deadline() <= self._looked:
            late = next(iter(self._running.values()))
            late.exchange.fail(f"no whole reply within {self._timeout_s:g} s")
            self._end(late, now)

    def _wait(self, until: float) -> list[tuple[selectors.SelectorKey, int]]:
        is_crowded = self.has_kernel_times and len(self._running) >= _MANY_STREAMS and not self._sending
        if is_crowded and (nap := min(until, self._looked + _TURN_S) - self.now()) > 0:
            time.sleep(nap)
        # A poll lasts whole milliseconds, so the last one before a request is due is slept.
        if (left := until - self.now()) > _POLL_STEP_S:
            return self._selector.select(min(left - _POLL_STEP_S, 60))
        if not (ready := self._selector.select(0)) and left > 0:
            time.sleep(left)
        return ready

    def _first_deadline(self) -> float:
        return next(iter(self._running)).started + self._timeout_s if self._running else math.inf

    def _start(self, exchange: Exchange) -> None:
        while self._idle and not self._idle[-1].is_quiet():
            self._idle.pop().socket.close()
        if self._idle:
            self._attach(_Stream(exchange, self._idle.pop(), True, len(self._server.places)))
        else:
            self._connect(exchange, len(self._server.places))

    def _connect(self, exchange: Exchange, places_left: int) -> None:
        server, place = self._server, self._server.places[0]
        try:
            connection = SecureConnection(place, server.tls, server.name) if server.tls else Connection(place)
        except OSError as error:
            server.try_last(place)
            self._try_again(exchange, places_left - 1, f"cannot connect: {_cause(error)}")
        else:
            self.has_kernel_times = connection.has_kernel_times
            self._attach(_Stream(exchange, connection, False, places_left - 1))

    def _attach(self, stream: _Stream) -> None:
        self._running[stream.exchange] = stream
        self._selector.register(stream.connection.socket, selectors.EVENT_READ, stream)
        stream.connection.send(stream.exchange.message)
        try:
            self._flush(stream)
        except OSError as error:
            self._broke(stream, _cause(error))

    def _flush(self, stream: _Stream) -> None:
        (connection := stream.connection).flush()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if connection.has_unsent else 0)
        self._selector.modify(connection.socket, events, stream)
        (self._sending.add if connection.has_unsent or not connection.is_open else self._sending.discard)(stream)

    def _broke(self, stream: _Stream, cause: str, *, was_read: bool = False) -> None:
        self._detach(stream, keep=False)
        if not stream.connection.is_open:
            self._server.try_last(stream.connection.place)
            self._try_again(stream.exchange, stream.places_left, f"cannot connect: {cause}")
        else:
            # A server may close a connection that it thinks idle just as a request sets out on it.
            was_stale = stream.is_reused and not stream.exchange.size and not was_read
            stream.exchange.was_sent_again |= was_stale
            self._try_again(stream.exchange, stream.places_left if was_stale else 0, f"the connection broke ({cause})")

    def _try_again(self, exchange: Exchange, places_left: int, otherwise: str) -> None:
        if places_left:
            self._connect(exchange, places_left)
        else:
            exchange.fail(otherwise)
            self._settle(exchange, self.now())

    def _end(self, stream: _Stream, ended: float) -> None:
        self._detach(stream, self._keep_alive and stream.exchange.keeps_alive and not stream.connection.has_unsent)
        self._settle(stream.exchange, ended)

    def _detach(self, stream: _Stream, keep: bool) -> None:
        self._selector.unregister(stream.connection.socket)
        self._sending.discard(stream)
        if keep:
            self._idle.append(stream.connection)
        else:
            stream.connection.socket.close()

    def _settle(self, exchange: Exchange, ended: float) -> None:
        self._running.pop(exchange, None)
        exchange.end(ended)
        self._ended.append(exchange)


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    return f"TLS failed: {error.reason}" if isinstance(error, ssl.SSLError) else error.strerror or str(error)
