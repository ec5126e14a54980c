"""Runs the compiler and the linker on untrusted sources, within limits."""

import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paddock.adapters.engines import sandbox
from paddock.adapters.processes import require
from paddock.domain.errors import PlatformFault
from paddock.domain.patch.tree import Edits

# The date that __DATE__ and __TIME__ give is fixed, so that the same sources give the same library.
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LC_ALL": "C", "SOURCE_DATE_EPOCH": "0"}
_MOST_PROCESSES = 64
_KILLED = re.compile(r"(?m)^(g\+\+|collect2): fatal error: .*(Killed|Terminated).*\ncompilation terminated\.\n\Z")
_ERROR = re.compile(r"(?im)^.*(error:|multiple definition of|out of memory|memory exhausted|size limit exceeded).*$")


class Failed(Exception):
    """The sources do not build."""


@dataclass(frozen=True)
class Limits:
    """`seconds` is for the whole build, and the rest for each command."""

    seconds: float = 900
    memory_bytes: int = 6 * 2**30
    file_bytes: int = 256_000_000
    output_bytes: int = 1_000_000


@dataclass(frozen=True)
class Finished:
    ok: bool
    output: str
    limit_passed: str | None = None

    @property
    def message(self) -> str:
        if self.limit_passed:
            return f"the build passed its limit of {self.limit_passed}."
        # Only the start of each line is searched, as one line may be as long as the whole output.
        output = "\n".join(line[:1000] for line in self.output.strip().splitlines())
        return first[0].strip() if (first := _ERROR.search(output)) else output[-1000:]


def lay_out(release: Path, edits: Edits, folder: Path) -> None:
    """Copies the release's csrc/ into the folder, with these edits."""
    shutil.copytree(release / "csrc", folder / "csrc")
    for path, text in edits.items():
        if text is None:
            (folder / path).unlink(missing_ok=True)
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text.encode())
            # __TIMESTAMP__ would put the file's time into the library.
            os.utime(folder / path, (0, 0))


class Confined:
    """Each command starts in `folder`. In the sandbox it can read that and `readable`, and write to one folder."""

    def __init__(self, folder: Path, readable: Sequence[Path], limits: Limits, *, sandboxed: bool) -> None:
        self._folder, self._readable, self._limits, self._sandboxed = folder, (folder, *readable), limits, sandboxed
        self._deadline = time.monotonic() + limits.seconds
        self.outputs: dict[str, str] = {}

    @property
    def log(self) -> str:
        return "".join(f"{step}\n{output}" for step, output in sorted(self.outputs.items()))

    def step(self, name: str, command: Sequence[str], target: Path, failure: str) -> Path:
        """Runs a command that must write `target`, in a new folder."""
        target.parent.mkdir(parents=True)
        finished = self.run(command, target.parent)
        self.outputs[name] = finished.output
        if not finished.ok:
            raise Failed(f"{failure}: {finished.message}")
        # A link would be followed outside the sandbox.
        if not os.path.lexists(target) or not stat.S_ISREG(target.lstat().st_mode):
            raise Failed(f"{failure}: the result is not an ordinary file.")
        return target

    def run(self, command: Sequence[str], writable: Path) -> Finished:
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                self._wrapped(command, writable),
                cwd=self._folder,
                env=_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                limit = self._watch(process, output.fileno())
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            text = os.pread(output.fileno(), self._limits.output_bytes, 0).decode(errors="replace")
        finished = Finished(process.returncode == 0 and limit is None, text, limit)
        if not finished.ok and limit is None:
            self._raise_if_our_fault(process.returncode, text, writable)
        return finished

    def _wrapped(self, command: Sequence[str], writable: Path) -> list[str]:
        limits = [f"--as={self._limits.memory_bytes}", f"--fsize={self._limits.file_bytes}", "--core=0"]
        tool = [require(command[0]), *command[1:]]
        if not self._sandboxed:
            return [require("prlimit"), *limits, *tool]
        limited = ["prlimit", *limits, f"--nproc={_MOST_PROCESSES}", *tool]
        return sandbox.sandboxed_in_place(limited, self._folder, self._readable, writable)

    def _watch(self, process: subprocess.Popen[bytes], output: int) -> str | None:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            if os.fstat(output).st_size > self._limits.output_bytes:
                return f"{self._limits.output_bytes / 1e6:g} MB of messages"
            if process.returncode is not None:
                return None
            if time.monotonic() > self._deadline:
                return f"{self._limits.seconds:g} s"

    def _raise_if_our_fault(self, code: int, output: str, writable: Path) -> None:
        # The disk is asked, and not the compiler, which says whatever an #error tells it to.
        if shutil.disk_usage(writable).free < self._limits.file_bytes:
            raise PlatformFault(f"The disk of {tempfile.gettempdir()} is too full to build kernels. Free some space.")
        if code in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL) or _KILLED.search(output[-1000:]):
            raise PlatformFault("The compiler was killed from outside. The machine may be short of memory.")
