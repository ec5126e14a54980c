"""Runs Dagster's UI and daemon for a home."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from paddock.adapters import webhook
from paddock.adapters.home import Home
from paddock.domain.errors import PlatformFault, Refused
from paddock.services import notices
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from paddock.services.scheduling.early_gates import gating_early
from paddock.services.scheduling.instance import instance_folder, python_command, workspace_file
from paddock.services.warehouse.query import ensure_catalog

HOST = "127.0.0.1"
UP_SINCE = "PADDOCK_UP_SINCE"
START_SECONDS, STOP_SECONDS = 180, 20


@dataclass(frozen=True)
class Server:
    url: str
    log: Path
    process: subprocess.Popen[bytes]

    def raise_if_ended(self) -> None:
        if self.process.poll() is not None:
            raise PlatformFault(f"Dagster exited with code {self.process.returncode}. Its log is {self.log}.")


def is_up(home: Home) -> bool:
    try:
        with _lock(home):
            return False
    except Timeout:
        return True


@contextmanager
def sole_server(home: Home) -> Iterator[None]:
    """Holds the lock that lets only one `paddock up` serve a home."""
    try:
        held = _lock(home).acquire(timeout=1)
    except Timeout:
        raise Refused(f"`paddock up` is running already for {home.root}.") from None
    with held:
        yield


@contextmanager
def serving(platform: Platform, port: int) -> Iterator[Server]:
    """Starts Dagster, and yields once its UI answers. On leaving, runs in progress and all engines are ended."""
    _check_free(port)
    platform.check()
    ensure_catalog(platform)
    if os.environ.get(webhook.URL):
        notices.last_sent(platform)
    with work.using_engines(platform), _dagster(platform, port) as server, gating_early(platform):
        _await_ui(server)
        yield server


@contextmanager
def _dagster(platform: Platform, port: int) -> Iterator[Server]:
    folder = instance_folder(home := platform.home)
    command = [*python_command("TERM"), "-m", "dagster", "dev"]
    command += ["--workspace", str(workspace_file(home)), "--host", HOST, "--port", str(port), "--log-level", "warning"]
    path = os.pathsep.join(filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]))
    own = {"DAGSTER_HOME": str(folder), "PYTHONPATH": path, UP_SINCE: str(time.time())}
    with (folder / "up.log").open("wb") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **home.environment(), **own},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield Server(f"http://{HOST}:{port}", folder / "up.log", process)
    finally:
        _stop(process)
        platform.engine_users.note_daemon(alive=False)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        started = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    # A code server waits for its runs before it exits, so each process is told.
    for each in started:
        with suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGTERM)
    deadline = time.monotonic() + STOP_SECONDS
    for each in started:
        with suppress(psutil.NoSuchProcess):
            while each.is_running() and each.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.1)
            each.kill()
    process.wait()


def _await_ui(server: Server) -> None:
    import httpx

    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        server.raise_if_ended()
        with suppress(httpx.HTTPError):
            if httpx.get(f"{server.url}/server_info", trust_env=False).is_success:
                return
        time.sleep(0.5)
    raise PlatformFault(f"Dagster's UI did not answer within {START_SECONDS} s. Its log is {server.log}.")


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise Refused(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Give another --dagster-port."
        ) from None


def _lock(home: Home) -> FileLock:
    return FileLock(instance_folder(home) / ".up.lock", timeout=0)
