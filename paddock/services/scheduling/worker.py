"""Works off the plan in a process of its own, so that the library never imports Dagster."""

import logging
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe

from paddock.domain.errors import PlatformFault
from paddock.domain.scheduling.plan import Work
from paddock.services.platform import Platform
from paddock.services.scheduling.instance import module_command, program_environment

log = logging.getLogger("paddock")


def run_worker(platform: Platform, until_settled: str = "") -> list[Work]:
    """Returns what was done. Given a submission, the worker stops once that has settled."""
    ours, theirs = Pipe(duplex=False)
    with theirs:
        worker = subprocess.Popen(
            [*module_command("dagster_project.direct", "KILL"), str(theirs.fileno()), until_settled],
            env=program_environment(platform.home),
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # Ctrl-C then reaches it once, from here.
            start_new_session=True,
        )
    result: list[Work] | BaseException | None = None
    interrupted = False
    with ours, suppress(EOFError):
        while result is None:
            try:
                if isinstance(message := ours.recv(), logging.LogRecord):
                    log.log(message.levelno, "%s", message.getMessage())
                else:
                    result = message
            except KeyboardInterrupt:
                interrupted = True
                worker.send_signal(signal.SIGINT)
    code = worker.wait()
    if interrupted:
        raise KeyboardInterrupt
    if isinstance(result, BaseException):
        raise result
    if result is None:
        raise PlatformFault(f"The worker exited with code {code}. Nothing is lost, and `paddock run` goes on.")
    return result
