"""A home for a benchmark, and sending patches and commands to it."""

import difflib
import io
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.load_clients import free_port, next_line, running
from paddock.adapters.home import Home
from paddock.services.contest.submissions import receive, submit
from paddock.services.platform import Platform

PADDOCK = Path(sys.executable).with_name("paddock")


def open_home(folder: Path) -> Platform:
    """Progress goes to stderr from here on."""
    handler, log = logging.StreamHandler(), logging.getLogger("paddock")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    return Platform(Home.from_environment(folder / "home"))


@contextmanager
def paddock_up(platform: Platform) -> Iterator[str]:
    """Yields the URL of Dagster's UI."""
    port = free_port()
    command = [PADDOCK, "up", "--port", 0, "--dagster-port", port]
    with running(command, platform.home.root / "up.log", os.environ | platform.home.environment()) as up:
        next_line(up)
        yield f"http://127.0.0.1:{port}"


def command_seconds(platform: Platform, *command: object) -> float:
    environment, started = os.environ | platform.home.environment(), time.perf_counter()
    subprocess.run([*map(str, command)], env=environment, capture_output=True, check=True)
    return time.perf_counter() - started


def send(platform: Platform, campaign: str, name: str, patch: bytes) -> str:
    """Sending the same patch again gives the same id."""
    return submit(platform, receive(io.BytesIO(patch), name), campaign, "benchmark")[0].id


def new_file(path: str, text: str) -> bytes:
    return "".join(difflib.unified_diff([], text.splitlines(keepends=True), "/dev/null", f"b/{path}")).encode()
