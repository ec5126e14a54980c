"""Starts and stops engines on this machine."""

import logging
import random
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from filelock import FileLock

from paddock.adapters import processes
from paddock.adapters.building.build import HostFiles
from paddock.adapters.engines import keeper, preludes, sandbox
from paddock.adapters.engines.launcher import EngineSpec, FailedStart, Launcher, NoPlace, await_answer
from paddock.adapters.engines.local_engine import FACTS, SOCKET, LocalEngine
from paddock.adapters.engines.server import CACHE, Server
from paddock.adapters.files import link_or_copy, replacing, write_whole
from paddock.adapters.gpus import Gpu, require_device_files, require_idle
from paddock.adapters.images.layers import TREE
from paddock.adapters.images.registry import Registry
from paddock.adapters.ledger import reservations
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.leases import Lease
from paddock.domain.engine import Placement
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import canonical

log = logging.getLogger("paddock")

# In an engine's folder: its home if that is not the sandbox's /tmp, the cache that it starts from, and a link to
# where its own cache is to be kept.
HOME, SEED, KEEP_AS = "home", "cache.tar", "keep-as"
# Marks an engine that was started ahead of its use, and has not been asked anything yet.
AHEAD = "ahead"
# In a home outside the sandbox, a link to the folder of the engine that has it.
_USER = ".engine"
STARTUP = sandbox.Mount(Path(__file__).with_name("startup"), Path("/run/startup"))


class LocalLauncher(Launcher):
    def __init__(
        self, root: Path, ledger: Ledger, servers: Mapping[str, Server], registry: Registry, gpus: Sequence[Gpu] = ()
    ) -> None:
        super().__init__(ledger, servers)
        self._root, self._registry, self._gpus = root, registry, gpus

    def check(self) -> None:
        require_device_files(self._gpus)

    def own_address(self) -> str:
        return "127.0.0.1"

    def start_ahead(self, spec: EngineSpec) -> None:
        if self.running(spec.owner, 0) or self._started_ahead(spec):
            return
        # An engine that compiles is quicker if it waits for the baseline's cache.
        if _archive(host := spec.host(), spec).exists() or not spec.warm_up:
            with self._stopped_on_failure(spec.owner):
                lease = self._spawn(self._new_lease(spec), spec, host, spec.model())
                (self._root / lease.engine_id / AHEAD).touch()

    def _ahead(self) -> list[Lease]:
        """One that has ended meanwhile does not count, since nobody saw why. It is started again."""
        marked = (lease for lease in self._leases() if (self._root / lease.engine_id / AHEAD).exists())
        return [lease for lease in marked if self._engine(lease, 0).is_alive]

    def _engine(self, lease: Lease, request_timeout_s: float) -> LocalEngine:
        folder = self._root / lease.engine_id
        return LocalEngine(lease, request_timeout_s, server=self._servers[lease.server], folder=folder)

    def _launch(self, lease: Lease, spec: EngineSpec) -> LocalEngine:
        if lease.keeper:
            marker = self._root / lease.engine_id / AHEAD
            head_start, started = time.time() - marker.stat().st_mtime, time.monotonic()
            marker.unlink()
        else:
            host, model, started = spec.host(), spec.model(), time.monotonic()
            head_start, lease = 0, self._spawn(lease, spec, host, model)
        engine = self._engine(lease, spec.settings.request_timeout_s)
        try:
            await_answer(engine, spec, started, spec.settings.start_timeout_s)
        except FailedStart:
            if spec.trusted:
                # The cache may be why.
                (engine.folder / KEEP_AS).readlink().unlink(missing_ok=True)
            raise
        engine.freeze()
        if spec.trusted:
            _keep_cache(engine.folder)
        lease = self._note(engine.lease, start_seconds=head_start + time.monotonic() - started)
        return self._engine(lease, spec.settings.request_timeout_s)

    def _spawn(self, lease: Lease, spec: EngineSpec, host: HostFiles, model: Path) -> Lease:
        folder, gpus = self._root / lease.engine_id, [gpu for gpu in self._gpus if gpu.uuid in spec.devices]
        where = Placement(node=socket.gethostname(), gpu_model=gpus[0].model) if gpus else Placement()
        if spec.beside not in (None, where):
            raise NoPlace(f"{spec.owner} must run at {spec.beside}, and its GPU is at {where}.")
        require_idle([gpu for gpu in gpus if gpu.uuid not in self._shared_with(lease)])
        outside = sandbox.Folders(folder / "image" / TREE, host.runtime, model, folder / keeper.RUN)
        outside.run.mkdir(parents=True)
        folder.chmod(0o700)
        self._registry.unpack(spec.image_digest, folder / "image")
        try:
            if host.bytecode:
                shutil.copytree(host.bytecode, outside.tree, copy_function=link_or_copy, dirs_exist_ok=True)
        except shutil.Error as error:
            # It lists every file that failed, which on a full disk is thousands.
            raise PlatformFault(f"The files of {spec.owner} cannot be written: {error.args[0][0][2]}") from None
        if not spec.sandboxed:
            _link_a_lasting_home(folder, host.compiled / "homes")
        (folder / HOME / CACHE).mkdir(parents=True)
        if spec.trusted:
            (folder / KEEP_AS).symlink_to(_archive(host, spec))
        if not spec.cold:
            with suppress(FileNotFoundError):
                link_or_copy(_archive(host, spec), folder / SEED)
        write_whole(folder / FACTS, canonical(host.facts))
        write_whole(folder / keeper.ORDERS, self._orders(spec, folder, outside, gpus).canonical())
        with (folder / keeper.LOG).open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", keeper.__name__, folder],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return self._note(lease, keeper=processes.identity(process.pid), **where.model_dump())

    def _shared_with(self, lease: Lease) -> set[str]:
        """The devices on which this home has other engines."""
        with self._ledger.read() as db:
            holds = reservations.every(db)
        held = (hold.device for hold in holds if hold.holder not in (lease.owner, lease.owner.partition("/")[0]))
        others = (each.device for each in self._leases() if each.engine_id != lease.engine_id)
        return {*held, *(name for devices in others for name in devices.split(","))}

    def _orders(self, spec: EngineSpec, folder: Path, outside: sandbox.Folders, gpus: Sequence[Gpu]) -> keeper.Orders:
        settings, memory_bytes = spec.settings, int(spec.settings.memory_gib * 2**30)
        seen = sandbox.INSIDE if spec.sandboxed else outside
        # Without a sandbox the path is relative to the working folder, since a socket's path holds only 107 bytes.
        path = seen.run / SOCKET if spec.sandboxed else Path(SOCKET)
        scratch = Path("/tmp") if spec.sandboxed else (folder / HOME).resolve()
        startup, python = STARTUP.inside if spec.sandboxed else STARTUP.outside, str(seen.runtime / "bin" / "python")
        # The folder of its socket is the one place where it can leave a file.
        settings = settings.but(
            flags=tuple(flag.replace("{run}", str(path.parent)) for flag in settings.flags),
            environment={name: text.replace("{run}", str(path.parent)) for name, text in settings.environment.items()},
        )
        if (server := spec.server).takes_a_socket:
            command = [python, "-m", *server.arguments(settings, seen.model, path, on_gpus=bool(gpus))]
        else:
            arguments = server.arguments(settings, seen.model, ("127.0.0.1", port := _free_port()), on_gpus=bool(gpus))
            command = [python, "-I", "-S", str(startup / "bridge.py"), str(path), str(port), python, "-m", *arguments]
        command = preludes.probing(command, spec.probe)
        # Any other engine's copy is in the sandbox's /tmp, which has a limit and ends with it.
        mounts = [sandbox.Mount(folder / HOME / CACHE, scratch / CACHE, writable=True)] if spec.trusted else []
        mounts.append(STARTUP)
        if (seed := folder / SEED).exists():
            mounts.append(sandbox.Mount(seed, Path("/run", SEED)))
            command = preludes.unpacking(command, mounts[-1].inside if spec.sandboxed else seed, scratch / CACHE)
        if spec.sandboxed:
            command = sandbox.sandboxed(command, outside, memory_bytes, settings.max_threads, gpus=gpus, more=mounts)
        own = spec.variables(scratch / CACHE, on_gpus=bool(gpus)) | {"PYTHONPATH": f"{seen.tree}:{startup}"}
        return keeper.Orders(
            ledger=self._ledger.location,
            command=tuple(command),
            environment=sandbox.variables(seen, scratch, gpus) | own | settings.environment,
            memory_bytes=memory_bytes,
            max_threads=settings.max_threads,
        )

    def _end(self, lease: Lease) -> None:
        if (engine := self._engine(lease, 0)).is_ready and (engine.folder / KEEP_AS).is_symlink():
            engine.freeze()
            _keep_cache(engine.folder)
        if process := processes.find(lease.keeper):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                deadline = time.monotonic() + 40
                while processes.find(lease.keeper) and time.monotonic() < deadline:
                    time.sleep(0.02)
                with suppress(psutil.TimeoutExpired):
                    process.wait(0)
        if (home := self._root / lease.engine_id / HOME).is_symlink():
            _remove(home.resolve())
        _remove(self._root / lease.engine_id)

    def _clear_orphans(self) -> None:
        # Listed first, since a lease is there before its folder is.
        folders = list(self._root.glob("*"))
        held = {lease.engine_id for lease in self._leases()}
        for folder in folders:
            if folder.name not in held:
                _remove(folder)


def _link_a_lasting_home(folder: Path, homes: Path) -> None:
    """Gives the engine the first free home. Build tools note whole paths, and compile anew under another."""
    homes.mkdir(parents=True, exist_ok=True)
    with FileLock(homes / ".lock"):
        home = next(each for number in count() if not ((each := homes / str(number)) / _USER).exists())
        _remove(home)
        home.mkdir()
        (home / _USER).symlink_to(folder)
    (folder / HOME).symlink_to(home)


def _free_port() -> int:
    """Below Linux's ephemeral ports, since an engine may derive further ones from it."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := random.randrange(10_000, 20_000))):
            return port


def _archive(host: HostFiles, spec: EngineSpec) -> Path:
    return host.compiled / f"{spec.model_key}.tar"


def _keep_cache(folder: Path) -> None:
    """Saves a frozen engine's cache if it has grown. Its times are kept, since a build tool compares them."""
    archive, cache = (folder / KEEP_AS).readlink(), folder / HOME / CACHE
    try:
        saved = archive.stat().st_mtime if archive.exists() else 0
        if any(file.is_file() and file.stat().st_mtime >= saved for file in cache.rglob("*")):
            with replacing(archive) as draft:
                processes.run_tool("Saving the cache", ["tar", "--format=posix", "-cf", draft, "-C", cache, "."])
    except (OSError, PlatformFault) as error:
        log.warning("What the engine compiled was not kept, so its next start is slower: %s", error)


def _remove(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    # An engine can leave folders that are too deep for Python, or that it has locked.
    if folder.exists():
        for command in (["chmod", "-R", "u+rwX", folder / keeper.RUN], ["rm", "-rf", folder]):
            subprocess.run([processes.require(str(command[0])), *map(str, command[1:])], capture_output=True)
