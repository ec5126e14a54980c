"""tests/web/test_in_a_browser.py runs a whole `paddock up`."""

import socket

from tests.command_line import paddock


def test_a_port_that_is_taken_is_named(platform):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} cannot be used" in paddock("up", "--port", 0, "--dagster-port", port, expect=1).stderr
        assert "Give another --port" in paddock("up", "--port", port, expect=1).stderr
