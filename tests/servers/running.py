"""Finding a server's program, and keeping it running for a while."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

# `.ci/run` installs conda-forge's programs in the first. Debian keeps PostgreSQL's off the path.
_FOLDERS = ["/opt/paddock-tools/bin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
_PORTS = count(11_000 + os.getpid() % 20 * 1000)


def program(name):
    """Without it a user's run skips the test, and CI fails."""
    if found := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *_FOLDERS])):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed. See .ci/run.")


def free_port():
    """Never the same one twice, and below those that the kernel gives to connections."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, is_up, **options):
    """Yields once `is_up()`. It has nothing to save, so it is killed, also if the tests themselves are."""
    dying = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
    with log.open("wb") as output:
        process = subprocess.Popen(dying, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 180
        while not is_up():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()
