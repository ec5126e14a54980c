"""An engine on this machine, below its keeper."""

import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from paddock.adapters import processes
from paddock.adapters.engines import keeper, tree
from paddock.adapters.engines.engine import RAN_WHILE_FROZEN, Ending, Engine, EngineFailure
from paddock.adapters.engines.switch import ProcessSwitch, Switch
from paddock.domain.errors import PaddockError, PlatformFault

SOCKET, FACTS = "engine.sock", "facts.json"
LEAST_FREE_BYTES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class LocalEngine(Engine):
    folder: Path

    @contextmanager
    def address(self) -> Iterator[str]:
        """A short path to the socket. The engine can write there, so a link to some other socket is not followed."""
        descriptor = os.open(self.folder / keeper.RUN / SOCKET, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                raise ConnectionRefusedError("its socket was replaced by something else")
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(descriptor)

    def ending(self) -> Ending | None:
        if not (file := self.folder / keeper.ENDING).exists():
            return None
        noted = keeper.Ending.model_validate_json(file.read_bytes())
        return Ending(noted.cause, own=not noted.by_platform)

    def raise_if_ended(self) -> None:
        alive = processes.find(self.lease.keeper)
        # An engine that cannot write its log may fail in any way, and is not to blame.
        if self.folder.exists() and shutil.disk_usage(self.folder).free < LEAST_FREE_BYTES:
            raise PlatformFault(f"The disk of {self.folder.parent} is full. Free some space.")
        super().raise_if_ended()
        if not alive:
            raise Ending("its keeper was killed").error(self.lease.owner)

    @property
    def is_alive(self) -> bool:
        return not (self.folder / keeper.ENDING).exists() and processes.find(self.lease.keeper) is not None

    @property
    def is_ready(self) -> bool:
        return self.lease.start_seconds is not None and self.is_alive

    def freeze(self) -> None:
        # An idle worker may spin, and would slow the engine being timed.
        if root := processes.find(self.lease.keeper):
            tree.freeze(root)

    def thaw(self) -> None:
        if root := processes.find(self.lease.keeper):
            tree.thaw(root)

    def switch(self) -> Switch:
        return ProcessSwitch(root) if (root := processes.find(self.lease.keeper)) else Switch()

    @contextmanager
    def kept_still(self) -> Iterator[None]:
        """Fails if the frozen engine ran during the block, even if the block failed too: that may be why it did.

        A signal cannot hold a process that does not want to be held, as its own timer can send it SIGCONT.
        """
        root = processes.find(self.lease.keeper)
        before = tree.activity(root) if root else None

        def check() -> None:
            if root and tree.activity(root) != before:
                self.raise_if_ended()
                raise EngineFailure(RAN_WHILE_FROZEN)

        try:
            yield
        except PaddockError:
            check()
            raise
        check()

    @property
    def memory_bytes(self) -> int:
        root = processes.find(self.lease.keeper)
        return tree.memory(root) if root else 0

    @property
    def runtime_facts(self) -> dict[str, str]:
        return dict(json.loads(file.read_bytes())) if (file := self.folder / FACTS).exists() else {}

    def take_peak_memory(self) -> int:
        peak = keeper.peak_memory(self.folder)
        (self.folder / keeper.PEAK).unlink(missing_ok=True)
        return max(peak, self.memory_bytes)

    def _output(self, most_bytes: int) -> bytes:
        try:
            with (self.folder / keeper.LOG).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
                return file.read(most_bytes)
        except FileNotFoundError:
            return b""
