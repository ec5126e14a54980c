import signal
import subprocess
import sys
import time
from functools import partial
from operator import call

import pytest

from paddock.adapters.limited_process import Outcome, run_limited
from paddock.domain.errors import PlatformFault


def outcome_of(*steps):
    # Only what the child can import is pickled: a lazy `map` over functions of the standard library.
    return run_limited(partial(map, call, steps), cpu_seconds=1, memory_bytes=300_000_000)


def test_what_was_yielded_before_a_limit_is_kept():
    assert outcome_of(int, partial(sum, range(10**12))) == Outcome([0], "time")
    assert outcome_of(int, partial(bytearray, 400_000_000)) == Outcome([0], "memory")


def test_time_spent_waiting_does_not_count():
    assert outcome_of(partial(time.sleep, 1.5), int) == Outcome([None, 0], None)


def test_the_time_of_the_childs_tools_is_added_up():
    tool = partial(subprocess.call, [sys.executable, "-Sc", "import time\nwhile time.process_time() < 0.4: pass"])
    assert outcome_of(*[tool] * 10).limit == "time"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (partial(signal.raise_signal, signal.SIGKILL), "exit code -9"),
        (partial(int, "x"), "ValueError: invalid literal"),
    ],
)
def test_a_child_that_fails_for_another_cause_is_the_platforms_fault(step, cause):
    with pytest.raises(PlatformFault, match=cause):
        outcome_of(step)
