import json
import time

import pytest

from paddock.adapters.chat_api import complete
from paddock.domain.errors import PlatformFault
from tests.servers.registry import answering

ANSWER = json.dumps({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}]}).encode()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_it_waits_for_as_long_as_the_server_asks():
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, b"") if times[-1] - times[0] < 1 else (200, {}, ANSWER)

    with answering(answer) as host:
        assert complete(f"http://{host}/v1", None, {})[0] == "A"
    assert len(times) == 2


def test_a_wait_that_outlasts_its_time_is_a_fault_at_once():
    with answering(lambda _: (429, {"Retry-After": "86400"}, b"")) as host, pytest.raises(PlatformFault, match="429"):
        complete(f"http://{host}/v1", None, {})
