"""Starts and stops engines on this machine."""

import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from domain.contest import manifest
from resources import processes
from resources.clock import now
from resources.engines import keeper, sandbox
from resources.engines.engine import MODEL_NAME, SOCKET, Engine, EngineFailure
from resources.files import link_or_copy, write_whole
from resources.images.layers import TREE
from resources.images.registry import Registry
from resources.ledger import leases
from resources.ledger.database import Ledger

DEVICE = "cpu"


@dataclass(frozen=True)
class EngineSpec:
    """`vllm_cache` keeps vLLM's notes on model classes between starts. Only a `trusted` engine adds to it."""

    owner: str
    image_digest: str
    runtime: Path
    bytecode: Path
    vllm_cache: Path
    model: Path
    settings: manifest.Engine
    sandboxed: bool = True
    trusted: bool = False
    classifies: bool = False


class FailedStart(EngineFailure):
    def __init__(self, cause: str, log: str) -> None:
        super().__init__(cause)
        self.log = log


class Launcher:
    def __init__(self, root: Path, ledger: Ledger, registry: Registry) -> None:
        self._root, self._ledger, self._registry = root, ledger, registry

    def running(self, owner: str, request_timeout_s: float) -> Engine | None:
        return next((engine for engine in self.every(request_timeout_s) if engine.lease.owner == owner), None)

    def every(self, request_timeout_s: float = 0) -> list[Engine]:
        """Those that have answered, and have not ended."""
        engines = (Engine(lease, self._root / lease.engine_id, request_timeout_s) for lease in self._leases())
        return [engine for engine in engines if engine.is_ready]

    def ending(self, owner: str) -> str | None:
        """Why the owner's engine ended, while its lease is still there."""
        for lease in self._leases():
            if lease.owner == owner and (file := self._root / lease.engine_id / keeper.ENDING).exists():
                return keeper.Ending.model_validate_json(file.read_bytes()).cause
        return None

    def start(self, spec: EngineSpec) -> Engine:
        """The owner's engine, frozen, once it has answered a real request. One that runs already is kept."""
        engine = self.running(spec.owner, spec.settings.request_timeout_s)
        if engine and engine.lease.image_digest == spec.image_digest:
            return engine
        self.stop(spec.owner)
        lease = leases.Lease(spec.owner, secrets.token_hex(6), DEVICE, spec.image_digest, now() + leases.TERM)
        with self._ledger.write() as db:
            leases.add(db, lease)
        try:
            started = time.monotonic()
            engine = self._spawn(lease, spec)
            try:
                _await_answer(engine, spec, started)
            except EngineFailure as failure:
                raise FailedStart(str(failure), engine.log()) from None
            engine.freeze()
            if spec.trusted:
                for file in (engine.folder / keeper.RUN / "cache" / "modelinfos").glob("*.json"):
                    write_whole(spec.vllm_cache / "modelinfos" / file.name, file.read_bytes())
            return self._note(engine.lease, spec, start_seconds=time.monotonic() - started)
        except BaseException:
            self.stop(spec.owner)
            raise

    def stop(self, owner: str) -> None:
        for lease in self._leases():
            if lease.owner == owner:
                self._end(lease)

    def reap(self, keep: Collection[str]) -> None:
        """Ends every engine whose owner is not in `keep`, and clears what dead ones left."""
        folders = list(self._root.glob("*"))
        held = self._leases()
        for lease in held:
            if lease.owner not in keep:
                self._end(lease)
        for folder in folders:
            if folder.name not in {lease.engine_id for lease in held}:
                _remove(folder)

    def _spawn(self, lease: leases.Lease, spec: EngineSpec) -> Engine:
        folder = self._root / lease.engine_id
        outside = sandbox.Folders(folder / "image" / TREE, spec.runtime, spec.model, folder / keeper.RUN)
        outside.run.mkdir(parents=True)
        folder.chmod(0o700)
        self._registry.unpack(spec.image_digest, folder / "image")
        shutil.copytree(spec.bytecode, outside.tree, copy_function=link_or_copy, dirs_exist_ok=True)
        if spec.vllm_cache.exists():
            shutil.copytree(spec.vllm_cache, outside.run / "cache")
        write_whole(folder / keeper.ORDERS, self._orders(spec, outside).canonical())
        with (folder / keeper.LOG).open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", keeper.__name__, folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._note(lease, spec, keeper=processes.identity(process.pid))

    def _orders(self, spec: EngineSpec, outside: sandbox.Folders) -> keeper.Orders:
        settings, memory_bytes = spec.settings, int(spec.settings.memory_gib * 2**30)
        seen = sandbox.INSIDE if spec.sandboxed else outside
        # Without a sandbox the path is relative to the working folder, since a socket's path holds only 107 bytes.
        socket, scratch = (seen.run / SOCKET, Path("/tmp")) if spec.sandboxed else (Path(SOCKET), seen.run)
        command = [str(seen.runtime / "bin" / "python"), "-m", "vllm.entrypoints.cli.main", "serve", str(seen.model)]
        command += [*settings.flags, "--served-model-name", MODEL_NAME, "--uds", str(socket)]
        # A model's own generation settings may hold a repetition penalty, and then no reply would be greedy.
        command += ["--max-model-len", str(settings.max_model_len), "--generation-config", "vllm"]
        if spec.sandboxed:
            command = sandbox.sandboxed(command, outside, memory_bytes, settings.max_threads)
        return keeper.Orders(
            ledger=str(self._ledger.path),
            command=tuple(command),
            environment=sandbox.environment(seen, scratch, settings.kv_cache_gib, "--enforce-eager" in settings.flags),
            memory_bytes=memory_bytes,
            max_threads=settings.max_threads,
        )

    def _end(self, lease: leases.Lease) -> None:
        if process := processes.find(lease.keeper):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                deadline = time.monotonic() + 40
                while processes.find(lease.keeper) and time.monotonic() < deadline:
                    time.sleep(0.02)
                with suppress(psutil.TimeoutExpired):
                    process.wait(0)
        with self._ledger.write() as db:
            leases.remove(db, lease.engine_id)
        _remove(self._root / lease.engine_id)

    def _note(self, lease: leases.Lease, spec: EngineSpec, **values: str | float) -> Engine:
        with self._ledger.write() as db:
            leases.update(db, lease.engine_id, **values)
        return self._engine(replace(lease, **values), spec)  # type: ignore[arg-type]

    def _engine(self, lease: leases.Lease, spec: EngineSpec) -> Engine:
        return Engine(lease, self._root / lease.engine_id, spec.settings.request_timeout_s)

    def _leases(self) -> list[leases.Lease]:
        with self._ledger.read() as db:
            return leases.every(db)


def _remove(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    # An engine can leave folders that are too deep for Python, or that it has locked.
    if folder.exists():
        for command in (["chmod", "-R", "u+rwX", folder / keeper.RUN], ["rm", "-rf", folder]):
            subprocess.run([processes.require(str(command[0])), *map(str, command[1:])], capture_output=True)


def _await_answer(engine: Engine, spec: EngineSpec, started: float) -> None:
    """`/health` can answer on an engine that dies at its first request, so only real work counts."""
    timeout_s = spec.settings.start_timeout_s
    while time.monotonic() < started + timeout_s:
        engine.raise_if_ended()
        error = engine.send("/classify", {"input": "Hello"})[1] if spec.classifies else engine.stream("Hello", 2).error
        if error is None:
            return
        if not error.startswith("cannot connect"):
            time.sleep(1.5)
            engine.raise_if_ended()
            raise EngineFailure(f"its first request failed: {error}")
        time.sleep(0.25)
    raise EngineFailure(f"the engine gave no completion within {timeout_s:g} s of its start")
