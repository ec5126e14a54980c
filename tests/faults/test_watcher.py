"""Faults of the watcher, through Bittensor's own client, on a node in memory."""

import os
import shutil
import signal
from itertools import count

import bittensor
import pytest
import sqlalchemy as sa

from paddock.adapters.home import Home
from paddock.domain.errors import PlatformFault
from paddock.services.contest.chain import read_chain
from paddock.services.platform import Platform
from tests.sample_chain import (
    ADA,
    BO,
    COMMITTED,
    PAID,
    a_busy_stretch,
    recorded,
    watched_node,
)

node = pytest.fixture(watched_node, name="node")


@pytest.mark.parametrize("fault", ["killed", "outage"])
def test_nothing_is_lost_or_doubled_whichever_step_is_cut_off(contest, node, tmp_path, fault, faults):
    """A step is a request to the node, or a write to the ledger, or its commit."""
    a_busy_stretch(node)

    def fresh(name):
        shutil.copytree(contest.home.root, tmp_path / name, ignore=shutil.ignore_patterns("registry", "objects"))
        return Home(tmp_path / name, contest.home.cache)

    def cut_off(home, at):
        steps = count(1)

        def step(*statement):
            if not "".join(map(str, statement[2:3])).startswith(("SELECT", "PRAGMA")) and next(steps) == at:
                if fault == "outage":
                    raise bittensor.RpcConnectionError("gone")
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            platform, node.on_read = Platform(home), step
            for event in ("before_cursor_execute", "commit") if fault == "killed" else ():
                sa.event.listen(sa.Engine, event, step)
            read_chain(platform)
            os._exit(0)
        except PlatformFault:
            os._exit(1)
        finally:
            os._exit(2)

    read_chain(whole := Platform(fresh("whole")))
    entries, records, payments = expected = recorded(whole)
    assert entries == [(ADA, COMMITTED, f"{PAID}-4"), (BO, COMMITTED + 3, f"{COMMITTED + 1}-4")]
    assert (len(records), payments) == (4, 2)
    for at in count(1):
        home = fresh(f"cut-{at}")
        child = os.fork() or cut_off(home, at)
        if not (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        assert code == (-signal.SIGKILL if fault == "killed" else 1)
        faults.tried()
        read_chain(restarted := Platform(home))
        faults.lost(sum(each not in recorded(restarted)[0] for each in entries))
        assert recorded(restarted) == expected, at
    assert at > 20
