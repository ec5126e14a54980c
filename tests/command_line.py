"""Runs `paddock` as a user does, in the home that the environment names."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from paddock.adapters.ledger import leases

PADDOCK = Path(sys.executable).with_name("paddock")


def paddock(*arguments, expect=0):
    result = subprocess.run([PADDOCK, *map(str, arguments)], capture_output=True, text=True, timeout=1500)
    assert result.returncode == expect, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def paddock_json(*arguments, expect=0):
    return json.loads(paddock(*arguments, "--json", expect=expect).stdout)


@contextmanager
def in_background(output, *arguments, **options):
    """Its stdout goes to the file `output`, and its stderr to the same name with `.err`."""
    with output.open("w") as out, output.with_suffix(".err").open("w") as err:
        process = subprocess.Popen([PADDOCK, *map(str, arguments)], stdout=out, stderr=err, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(120)


def eventually(find, seconds=600):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.25)
    return found


def engines(platform):
    with platform.ledger.read() as db:
        return {lease.owner: lease for lease in leases.every(db)}


def processes_of(home):
    """The living processes whose command line names this home, such as keepers and sandboxes, and all below them."""
    found = set()
    for process in psutil.process_iter(["cmdline"]):
        if str(home.root) in " ".join(process.info["cmdline"] or []):
            with suppress(psutil.NoSuchProcess):
                found |= {process, *process.children(recursive=True)}
    return found


def living(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive
