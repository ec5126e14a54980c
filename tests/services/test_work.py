import subprocess
import sys

import pytest

from paddock.domain.scheduling.plan import Work
from paddock.services.scheduling import work
from tests.sample_patches import FASTER, send

INTAKE = Work("intake", "demo-p1")


def claim(platform):
    return work.claim_next(platform, lambda *_: True, here=True)


def test_work_is_claimed_once_and_again_only_after_it_failed(contest):
    send(contest, FASTER)
    first = claim(contest)
    assert (first.work, first.attempt, claim(contest)) == (INTAKE, 1, None)
    assert work.release_if_abandoned(contest) is None
    with pytest.raises(OSError), work.holding(contest, INTAKE, 1):
        raise OSError("disk full")
    assert work.planned(contest)[INTAKE].error == "disk full"
    assert claim(contest).attempt == 2


def test_the_claim_of_a_process_that_died_is_released(contest):
    send(contest, FASTER)
    code = "from paddock.services import platform; from paddock.services.scheduling import work\n"
    code += "work.claim_next(platform.Platform(), lambda *_: True, here=True)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert claim(contest) is None
    assert work.release_if_abandoned(contest).work == INTAKE
    assert claim(contest).attempt == 2
