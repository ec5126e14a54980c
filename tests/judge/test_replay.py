"""The replay in slices, on real processes that serve in an engine's place."""

import re
from contextlib import ExitStack
from dataclasses import replace

import pytest

from paddock.adapters.engines.engine import EngineFailure
from paddock.judge.evidence import Stretch
from paddock.judge.measuring.replay import Patience, replay
from paddock.judge.measuring.sides import BaselineFailure
from paddock.judge.rules import Level
from tests import needs
from tests.sample_launches import QUESTION

pytestmark = needs.sandbox

# The server notes its own clocks as it starts and ends each reply, in its log.
WORKING = """
import os, threading
def work():
    began, until = time.time(), time.process_time() + 0.25
    while time.process_time() < until:
        pass
    {then}
    print("worked", began, time.time(), flush=True)
{before}
serve(100, work)
"""
ALONE = Stretch(level=Level(concurrency=1), questions=[QUESTION] * 4)


@pytest.fixture
def start(platform, one_script):
    def start(owner, then="", before="", code=None):
        return platform.engines.start(
            one_script(platform, code or WORKING.format(then=then, before=before), owner=owner)
        )

    with ExitStack() as held:
        held.callback(platform.engines.reap, keep=())
        yield start


def sliced(baseline, candidate, stretch=ALONE, patience=None):
    engines = {"baseline": baseline, "candidate": candidate}
    return replay(engines, stretch, "", sliced=True, patience=patience or Patience())


def spans(engine):
    """By the wall clock, and without the request that showed it to be ready."""
    return [[*map(float, line.split()[1:])] for line in engine.log().splitlines() if line.startswith("worked")][1:]


def test_the_engines_take_turns_within_a_request_and_no_clock_runs_while_its_engine_is_frozen(start):
    found = sliced(a := start("a"), b := start("b"))
    assert any(began < other < ended for began, ended in spans(a) for other, _ in spans(b))
    for role, engine in (("baseline", a), ("candidate", b)):
        own, by_the_wall = [each.e2e_ms / 1000 for each in found.replies[role]], spans(engine)
        assert min(own) >= 0.25 and sum(own) < by_the_wall[-1][1] - by_the_wall[0][0] - 0.5
    assert found.waited.keys() == {"baseline", "candidate"}


def test_whole_turns_can_have_one_core_for_both_engines(start):
    engines = {
        role: start(role, then="print('cores', os.sched_getaffinity(os.getpid()))")
        for role in ("baseline", "candidate")
    }
    replay(engines, ALONE, "", sliced=False, patience=Patience(), on_one_core=True)
    [cores] = {line for each in engines.values() for line in re.findall("cores .*", each.log())[1:]}
    assert "," not in cores


def test_a_wait_is_paid_for_in_full(start):
    found = sliced(start("a"), start("b", then="time.sleep(0.3)"))
    assert min(each.e2e_ms for each in found.replies["candidate"]) >= 550


def test_requests_fall_due_by_the_engines_own_clock_and_a_long_lull_is_skipped(start):
    # The server begins the second request before the first reply is stamped, so each takes well over 250 ms.
    slower = start("b", then="time.sleep(0.1)")
    found = sliced(start("a"), slower, ALONE.but(level=Level(), due_s=(0, 0.1, 3600, 7200)))
    first, queued, *_ = replies = found.replies["candidate"]
    assert [each.sent_ms for each in replies] == pytest.approx([0, 100, 3.6e6, 7.2e6])
    assert queued.sent_ms + queued.e2e_ms >= first.e2e_ms + 250


def test_an_engine_that_wakes_itself_to_work_in_the_others_slices_fails(start):
    wakes = """
import ctypes, signal
# Linux does not repeat a timer whose signal is ignored.
signal.signal(signal.SIGCONT, lambda *_: None)
timer, event = ctypes.c_void_p(), (ctypes.c_int * 16)(0, 0, signal.SIGCONT)
(libc := ctypes.CDLL(None)).timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
def wake():
    libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 10_000_000, 0, 10_000_000), None)
"""
    with pytest.raises(EngineFailure, match="ran while it was frozen"):
        sliced(
            start("a"), start("b", then="wake() if os.path.exists('/tmp/on') else open('/tmp/on', 'w')", before=wakes)
        )


def test_a_stall_is_the_fault_of_the_side_that_stalls_and_is_given_up_soon_after_the_deadline(start):
    with pytest.raises(EngineFailure, match="it stalled"):
        sliced(start("a"), replace(start("b", code="serve(2)"), request_timeout_s=3600), patience=Patience(deadline=0))
    with pytest.raises(BaselineFailure):
        sliced(replace(start("c", code="serve(2)"), request_timeout_s=1), start("d"))
