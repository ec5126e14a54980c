import pytest

from resources.cache import is_done, once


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
