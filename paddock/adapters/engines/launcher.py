"""Starts and stops engines. Each has a lease in the ledger, whichever kind of launcher runs it."""

import os
import secrets
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paddock.adapters.building.build import HostFiles
from paddock.adapters.clock import now
from paddock.adapters.engines.engine import Engine, EngineFailure, with_exception
from paddock.adapters.engines.server import Server
from paddock.adapters.ledger import leases
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.leases import Lease
from paddock.domain.answer import parse_stream
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.engine import Placement
from paddock.domain.errors import PlatformFault
from paddock.domain.scheduling.devices import CPU

# A pass has settled once it takes as long as the one before, within this share.
TOLERANCE, MOST_PASSES = 0.1, 8
SAMPLED = {"temperature": 1, "top_k": 20, "top_p": 0.9}
_TOKENS = 8
# Of every engine, wherever it runs.
ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "NO_COLOR": "1",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "USER": "engine",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def warm_up(engine: Engine, levels: Sequence[int]) -> list[float]:
    """An engine compiles at first, so a pass through these levels is repeated until it settles. Gives their seconds."""
    route, greedy = engine.server.greedy_request("Once upon a time", _TOKENS)
    # Whether an engine may refuse this is for the audit to say. If it dies of it, the next request tells.
    engine.send(route, greedy | SAMPLED)
    seconds: list[float] = []
    while len(seconds) < MOST_PASSES and not has_settled(seconds):
        started = time.perf_counter()
        for level in levels:
            engine.complete_all([("Once upon a time " * (16 - number % 16), _TOKENS) for number in range(level)])
        seconds.append(time.perf_counter() - started)
    return seconds


def has_settled(seconds: Sequence[float]) -> bool:
    return len(seconds) > 1 and abs(seconds[-1] - seconds[-2]) <= TOLERANCE * seconds[-1]


@dataclass(frozen=True)
class EngineSpec:
    """`host` and `model` may take minutes, so a launcher calls only what it needs. `model_key` names the weights.

    Only a `trusted` engine adds to the cache of compiled code. Any other starts from a copy, unless it is `cold`.
    With `beside`, the engine must run on that node and GPU model. It is warmed
    up at each level of concurrency in `warm_up`, and first tries to connect to `probe`.
    """

    owner: str
    server: Server
    image_digest: str
    host: Callable[[], HostFiles] = field(repr=False)
    model: Callable[[], Path] = field(repr=False)
    model_key: str
    settings: EngineSettings
    sandboxed: bool = True
    trusted: bool = False
    classifies: bool = False
    devices: tuple[str, ...] = (CPU,)
    beside: Placement | None = None
    cold: bool = False
    warm_up: tuple[int, ...] = ()
    probe: tuple[str, int] | None = None

    @property
    def runs_outside_code(self) -> bool:
        return not self.trusted or self.settings.remote_code

    def variables(self, cache: Path, *, on_gpus: bool) -> dict[str, str]:
        """For its server, and the compilers that it runs. Some do not look under its home's `CACHE` by themselves."""
        folders = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor", "CUDA_CACHE_PATH": "cuda"}
        # ninja would run an nvcc of several GiB on every core, and those count towards the engine's memory.
        jobs = max(1, min(int(self.settings.memory_gib / self.settings.gpus / 16), len(os.sched_getaffinity(0))))
        compilers = {name: str(cache / folder) for name, folder in folders.items()} | {"MAX_JOBS": str(jobs)}
        return self.server.environment(self.settings, on_gpus=on_gpus) | compilers


class FailedStart(EngineFailure):
    def __init__(self, cause: str, log: str) -> None:
        super().__init__(with_exception(cause, log))
        self.log = log


class NoPlace(PlatformFault):
    """The engine found no room, or none beside the one that it is to be compared with."""


class Launcher(ABC):
    def __init__(self, ledger: Ledger, servers: Mapping[str, Server]) -> None:
        self._ledger, self._servers = ledger, servers

    def running(self, owner: str, request_timeout_s: float) -> Engine | None:
        own = (self._engine(lease, request_timeout_s) for lease in self._leases() if lease.owner == owner)
        return next((engine for engine in own if engine.is_ready), None)

    def every(self, request_timeout_s: float = 0) -> list[Engine]:
        """Those that have answered, and have not ended."""
        return [engine for lease in self._leases() if (engine := self._engine(lease, request_timeout_s)).is_ready]

    def ending(self, owner: str) -> str | None:
        """Why the owner's engine ended, while its lease is still there."""
        for lease in self._leases():
            if lease.owner == owner and lease.keeper and (ending := self._engine(lease, 0).ending()):
                return ending.cause
        return None

    def start(self, spec: EngineSpec) -> Engine:
        """The owner's engine, frozen, once it has answered a real request. One that runs already is kept."""
        engine = self.running(spec.owner, spec.settings.request_timeout_s)
        if engine and engine.lease.image_digest == spec.image_digest:
            return engine
        with self._stopped_on_failure(spec.owner):
            return self._launch(self._started_ahead(spec) or self._new_lease(spec), spec)

    def start_ahead(self, spec: EngineSpec) -> None:
        """Begins the owner's engine and returns at once, where a launcher can. `start` then waits for that one."""
        return

    def stop_those_ahead(self) -> None:
        for lease in self._ahead():
            self._release(lease)

    def stop(self, owner: str) -> None:
        for lease in self._leases():
            if lease.owner == owner:
                self._release(lease)

    def reap(self, keep: Collection[str], among: Sequence[Lease] | None = None) -> None:
        """Ends every engine whose owner is not in `keep`, and clears what has no lease.

        `among` are the leases that were there when `keep` was worked out. Other work may have added some since.
        """
        for lease in self._leases() if among is None else among:
            if lease.owner not in keep:
                self._release(lease)
        self._clear_orphans()

    @contextmanager
    def listening(self) -> Iterator[tuple[str, int]]:
        """The address of a listener in this process, which no engine should be able to reach."""
        host = self.own_address()
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
            yield listener.getsockname()[:2]

    @abstractmethod
    def check(self) -> None:
        """Raises `PlatformFault` if no engine could be started now."""

    @abstractmethod
    def own_address(self) -> str:
        """The address at which an engine would reach this process, if nothing stopped it."""

    @abstractmethod
    def _engine(self, lease: Lease, request_timeout_s: float) -> Engine: ...

    @abstractmethod
    def _launch(self, lease: Lease, spec: EngineSpec) -> Engine:
        """Notes `start_seconds` once the engine has answered. `FailedStart` is for the engine's own failures."""

    @abstractmethod
    def _end(self, lease: Lease) -> None:
        """Returns once nothing of the engine runs."""

    @abstractmethod
    def _clear_orphans(self) -> None: ...

    def _ahead(self) -> list[Lease]:
        """The engines that were started ahead, and that `start` has not taken up."""
        return []

    def _started_ahead(self, spec: EngineSpec) -> Lease | None:
        wanted = (spec.owner, spec.image_digest)
        return next((lease for lease in self._ahead() if (lease.owner, lease.image_digest) == wanted), None)

    def _new_lease(self, spec: EngineSpec) -> Lease:
        self.stop(spec.owner)
        lease = Lease(spec.owner, secrets.token_hex(6), ",".join(spec.devices), spec.image_digest, now() + leases.TERM)
        lease = replace(lease, server=spec.server.name)
        with self._ledger.write() as db:
            leases.add(db, lease)
        return lease

    @contextmanager
    def _stopped_on_failure(self, owner: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop(owner)
            raise

    def _release(self, lease: Lease) -> None:
        self._end(lease)
        with self._ledger.write() as db:
            leases.remove(db, lease.engine_id)

    def _note(self, lease: Lease, **values: Any) -> Lease:
        with self._ledger.write() as db:
            leases.update(db, lease.engine_id, **values)
        return replace(lease, **values)

    def _leases(self) -> list[Lease]:
        with self._ledger.read() as db:
            return leases.every(db)


def await_answer(engine: Engine, spec: EngineSpec, started: float, timeout_s: float, pause_s: float = 0.25) -> None:
    """`/health` can answer on an engine that dies at its first request, so only real work counts."""
    patient = engine
    if spec.warm_up or spec.probe:
        # What it compiles for its first requests is part of its start.
        deadline = time.perf_counter() + started + timeout_s - time.monotonic()
        patient = replace(engine, request_timeout_s=timeout_s, deadline=deadline)
    try:
        while time.monotonic() < started + timeout_s:
            engine.raise_if_ended()
            if (error := _first_request(patient, spec)) is None:
                if spec.warm_up:
                    warm_up(patient, spec.warm_up)
                return
            if not error.startswith("cannot connect"):
                engine.raise_if_ending()
                raise EngineFailure(f"its first request failed: {error}")
            time.sleep(pause_s)
        raise EngineFailure(f"the engine gave no completion within {timeout_s:g} s of its start")
    except EngineFailure as failure:
        raise FailedStart(str(failure), engine.log()) from None


def _first_request(engine: Engine, spec: EngineSpec) -> str | None:
    if spec.classifies:
        return engine.send("/classify", {"input": "Hello"})[1]
    return parse_stream(*engine.send(*engine.server.greedy_request("Hello", 2))).error
