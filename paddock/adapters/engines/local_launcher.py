"""Starts and stops engines on this machine."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from paddock.adapters import processes
from paddock.adapters.engines import keeper, sandbox
from paddock.adapters.engines.gpus import Gpu, device_files
from paddock.adapters.engines.launcher import EngineSpec, HostFiles, Launcher, NoPlace, await_answer
from paddock.adapters.engines.local_engine import SOCKET, LocalEngine
from paddock.adapters.engines.server import Server
from paddock.adapters.files import link_or_copy, write_whole
from paddock.adapters.images.layers import TREE
from paddock.adapters.images.registry import Registry
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.leases import Lease
from paddock.domain.engine import Placement
from paddock.domain.errors import PlatformFault

CACHE = "cache"


class LocalLauncher(Launcher):
    def __init__(
        self, root: Path, ledger: Ledger, server: Server, registry: Registry, gpus: Sequence[Gpu] = ()
    ) -> None:
        super().__init__(ledger, server)
        self._root, self._registry, self._gpus = root, registry, gpus

    def check(self) -> None:
        if missing := [str(file) for file in device_files(self._gpus) if not os.access(file, os.R_OK | os.W_OK)]:
            raise PlatformFault(
                f"{', '.join(missing)} cannot be opened. Check NVIDIA's driver, and this user's groups."
            )

    def ending(self, owner: str) -> str | None:
        for lease in self._leases():
            if lease.owner == owner and (file := self._root / lease.engine_id / keeper.ENDING).exists():
                return keeper.Ending.model_validate_json(file.read_bytes()).cause
        return None

    def _engine(self, lease: Lease, request_timeout_s: float) -> LocalEngine:
        return LocalEngine(lease, request_timeout_s, server=self._server, folder=self._root / lease.engine_id)

    def _launch(self, lease: Lease, spec: EngineSpec) -> LocalEngine:
        host, model, started = spec.host(), spec.model(), time.monotonic()
        engine = self._engine(self._spawn(lease, spec, host, model), spec.settings.request_timeout_s)
        await_answer(engine, spec, started, spec.settings.start_timeout_s)
        engine.freeze()
        if spec.trusted:
            for file in (cache := engine.folder / keeper.RUN / CACHE).glob(self._server.shared_cache):
                write_whole(host.vllm_cache / file.relative_to(cache), file.read_bytes())
        lease = self._note(engine.lease, start_seconds=time.monotonic() - started)
        return self._engine(lease, spec.settings.request_timeout_s)

    def _spawn(self, lease: Lease, spec: EngineSpec, host: HostFiles, model: Path) -> Lease:
        folder, gpus = self._root / lease.engine_id, [gpu for gpu in self._gpus if gpu.uuid in spec.devices]
        where = Placement(node=socket.gethostname(), gpu_model=gpus[0].model) if gpus else Placement()
        if spec.beside not in (None, where):
            raise NoPlace(f"{spec.owner} must run at {spec.beside}, and its GPU is at {where}.")
        outside = sandbox.Folders(folder / "image" / TREE, host.runtime, model, folder / keeper.RUN)
        outside.run.mkdir(parents=True)
        folder.chmod(0o700)
        self._registry.unpack(spec.image_digest, folder / "image")
        try:
            if host.bytecode:
                shutil.copytree(host.bytecode, outside.tree, copy_function=link_or_copy, dirs_exist_ok=True)
            if host.vllm_cache.exists():
                shutil.copytree(host.vllm_cache, outside.run / CACHE)
        except shutil.Error as error:
            # It lists every file that failed, which on a full disk is thousands.
            raise PlatformFault(f"The files of {spec.owner} cannot be written: {error.args[0][0][2]}") from None
        write_whole(folder / keeper.ORDERS, self._orders(spec, outside, gpus).canonical())
        with (folder / keeper.LOG).open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", keeper.__name__, folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._note(lease, keeper=processes.identity(process.pid), **where.model_dump())

    def _orders(self, spec: EngineSpec, outside: sandbox.Folders, gpus: Sequence[Gpu]) -> keeper.Orders:
        settings, memory_bytes = spec.settings, int(spec.settings.memory_gib * 2**30)
        seen = sandbox.INSIDE if spec.sandboxed else outside
        # Without a sandbox the path is relative to the working folder, since a socket's path holds only 107 bytes.
        path, scratch = (seen.run / SOCKET, Path("/tmp")) if spec.sandboxed else (Path(SOCKET), seen.run)
        arguments = self._server.arguments(settings, seen.model, path, spec.gpu_share)
        command = [str(seen.runtime / "bin" / "python"), "-m", *arguments]
        if spec.sandboxed:
            command = sandbox.sandboxed(command, outside, memory_bytes, settings.max_threads, gpus=gpus)
        own = self._server.environment(settings, None if gpus else seen.run / CACHE)
        return keeper.Orders(
            ledger=self._ledger.location,
            command=tuple(command),
            environment=sandbox.variables(seen, scratch, gpus) | own,
            memory_bytes=memory_bytes,
            max_threads=settings.max_threads,
        )

    def _end(self, lease: Lease) -> None:
        if process := processes.find(lease.keeper):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                deadline = time.monotonic() + 40
                while processes.find(lease.keeper) and time.monotonic() < deadline:
                    time.sleep(0.02)
                with suppress(psutil.TimeoutExpired):
                    process.wait(0)
        _remove(self._root / lease.engine_id)

    def _clear_orphans(self) -> None:
        # Listed first, since a lease is there before its folder is.
        folders = list(self._root.glob("*"))
        held = {lease.engine_id for lease in self._leases()}
        for folder in folders:
            if folder.name not in held:
                _remove(folder)


def _remove(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    # An engine can leave folders that are too deep for Python, or that it has locked.
    if folder.exists():
        for command in (["chmod", "-R", "u+rwX", folder / keeper.RUN], ["rm", "-rf", folder]):
            subprocess.run([processes.require(str(command[0])), *map(str, command[1:])], capture_output=True)
