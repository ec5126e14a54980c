"""`paddock run` does its work in a second process."""

import signal

import psutil
import pytest

from paddock.domain.frozen import sha256
from paddock.domain.scheduling.plan import Work
from paddock.services.scheduling import work
from tests.command_line import eventually, in_background, living, paddock
from tests.sample_patches import DENIED, send
from tests.sample_votes import cast


def test_its_log_and_its_error_reach_the_user(contest):
    patch_id = send(contest, DENIED)
    contest.objects.path(sha256(DENIED)).unlink()
    said = paddock("run", expect=1).stderr
    assert f"intake {patch_id} failed (try 3 of 3)" in said and "Some work failed" in said


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_it_ends_with_the_command(platform, tmp_path, ending, code):
    cast(platform, "a", "b")
    with work.holding(platform, Work("other")), in_background(tmp_path / "out", "run") as command:
        eventually((platform.home.root / "warehouse.duckdb").exists)
        workers = psutil.Process(command.pid).children()
        command.send_signal(ending)
        assert workers and command.wait(120) == code
        eventually(lambda: not living(workers), 60)
    assert "Traceback" not in (tmp_path / "out.err").read_text()
