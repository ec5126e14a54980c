import os
from pathlib import Path

import pytest

from paddock.adapters import cache
from paddock.adapters.cache import is_done, once


def test_a_step_is_done_once_and_an_interrupted_one_is_done_again(tmp_path):
    result, calls = tmp_path / "result", []

    def make():
        calls.append(result.exists())
        result.touch()
        if len(calls) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        once(result, make)
    assert not is_done(result)
    once(result, make)
    once(result, make)
    assert calls == [False, True]


def overwrite_unseen(file):
    """As a power cut may: the size and the time stay."""
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def step(tmp_path):
    def make():
        run.times += 1
        (tmp_path / "result").mkdir(exist_ok=True)
        once(inner := tmp_path / "result" / "inner", lambda: inner.write_text("whole"), checked=False)

    def run():
        return once(tmp_path / "result", make) / "inner"

    run.times = 0
    return run


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda file: file.write_text("wh"), lambda file: file.write_text("whale")]
)
def test_a_damaged_result_is_made_again(step, damage):
    os.utime(step(), (1, 1))
    damage(step())
    assert (step().read_text(), step.times) == ("whole", 2)


def test_all_is_read_after_a_boot(step, monkeypatch):
    overwrite_unseen(step())
    monkeypatch.setattr(cache, "this_boot", lambda: "the next")
    assert (step().read_text(), step.times) == ("whole", 2)


def test_new_times_new_files_and_an_empty_marker_are_no_damage(step, tmp_path):
    os.utime(step(), (1, 1))
    step().with_name("extra").touch()
    (tmp_path / ".result.done").write_text("")
    assert (step().read_text(), step.times) == ("whole", 1)
    (tmp_path / ".result.done").write_text("{")
    assert (step().read_text(), step.times) == ("whole", 2)
