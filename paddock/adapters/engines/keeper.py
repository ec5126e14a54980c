"""An engine's parent process. It ends the engine when its lease is gone or it passes a limit, and says why.

It needs nothing else to be alive, so no engine outlasts a platform that was killed.
"""

import ctypes
import os
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from paddock.adapters.clock import now
from paddock.adapters.engines import tree
from paddock.adapters.files import write_whole
from paddock.adapters.ledger import leases
from paddock.adapters.ledger.database import Ledger
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import Frozen

ORDERS, ENDING, LOG, RUN = "orders.json", "ending.json", "engine.log", "run"
# It holds the most bytes of memory that the engine has had since the file was last removed.
PEAK = "peak"
MAX_WRITTEN_BYTES = 64_000_000
MAX_WRITTEN_FILES = 1000
_PR_SET_CHILD_SUBREAPER = 36


class Orders(Frozen):
    ledger: str
    command: tuple[str, ...]
    environment: Mapping[str, str]
    memory_bytes: int
    max_threads: int


class Ending(Frozen):
    cause: str
    by_platform: bool = False


def keep(folder: Path) -> None:
    orders = Orders.model_validate_json((folder / ORDERS).read_bytes())
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    # Orphans stay below this process, so none escapes a freeze or the end.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ending = Ending(cause="its keeper failed", by_platform=True)
    try:
        engine = subprocess.Popen(orders.command, env=orders.environment, cwd=folder / RUN)
        ending = _watch(engine, folder, orders, told_to_stop)
    finally:
        try:
            # Written first: whoever sees the engine vanish can then read why.
            if folder.exists():
                write_whole(folder / ENDING, ending.canonical())
        finally:
            tree.kill(psutil.Process())
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def peak_memory(folder: Path) -> int:
    try:
        return int((folder / PEAK).read_bytes())
    except FileNotFoundError:
        return 0


def _watch(engine: subprocess.Popen[bytes], folder: Path, orders: Orders, told_to_stop: threading.Event) -> Ending:
    ledger, expires_at = Ledger(orders.ledger), now() + leases.TERM
    while not told_to_stop.wait(1):
        if (code := engine.poll()) is not None:
            return Ending(cause=f"the engine exited with code {code}")
        # While the ledger cannot be read, the last known expiry holds.
        with suppress(PlatformFault), ledger.read() as db:
            expires_at = next((lease.expires_at for lease in leases.every(db) if lease.engine_id == folder.name), now())
        if expires_at <= now() or not folder.exists():
            return Ending(cause="its lease ran out", by_platform=True)
        if limit := _limit_passed(folder, orders):
            return Ending(cause=f"the engine passed its limit of {limit}")
    return Ending(cause="it was stopped", by_platform=True)


def _limit_passed(folder: Path, orders: Orders) -> str | None:
    memory = threads = 0
    for process in tree.below(psutil.Process()):
        with suppress(psutil.NoSuchProcess):
            memory += process.memory_info().rss
            threads += process.num_threads()
    if memory > peak_memory(folder):
        with suppress(OSError):
            write_whole(folder / PEAK, str(memory).encode())
    if memory > orders.memory_bytes:
        return f"{orders.memory_bytes / 2**30:g} GiB of memory"
    if threads > orders.max_threads:
        return f"{orders.max_threads} processes and threads"
    if _wrote_too_much(folder):
        return f"{MAX_WRITTEN_BYTES / 1e6:g} MB of output, in {MAX_WRITTEN_FILES} files"
    return None


def _wrote_too_much(folder: Path) -> bool:
    """Without recursion, since the engine chooses how deep its folders go. One that cannot be read is too much."""
    left, files, written = [folder / LOG, folder / RUN], 0, 0
    while left and files <= MAX_WRITTEN_FILES and written <= MAX_WRITTEN_BYTES:
        try:
            found = (path := left.pop()).lstat()
            files, written = files + 1, written + found.st_size
            if stat.S_ISDIR(found.st_mode):
                with os.scandir(path) as entries:
                    left += [Path(entry) for entry in islice(entries, MAX_WRITTEN_FILES)]
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
    return files > MAX_WRITTEN_FILES or written > MAX_WRITTEN_BYTES


if __name__ == "__main__":
    keep(Path(sys.argv[1]))
