"""Serves the portal from a thread of this process."""

import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from paddock.domain.errors import PlatformFault, Refused
from paddock.services.platform import Platform
from paddock.services.warehouse.query import ensure_catalog
from paddock.web.serving.app import create_app

log = logging.getLogger("paddock")

STOP_SECONDS = 5
MAX_HEADER_BYTES = 64_000
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\r\nHeaders are limited to 64 kB.\n"


class _BoundedHeaders(HttpToolsProtocol):
    """httptools holds a header of any length. So all that comes between two pieces of a body is counted."""

    _outside_a_body = 0

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), step := MAX_HEADER_BYTES // 8):
            if self.transport.is_closing():
                return
            self._outside_a_body += len(piece := data[start : start + step])
            if self._outside_a_body > MAX_HEADER_BYTES:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
            else:
                super().data_received(piece)

    def on_body(self, body: bytes) -> None:
        self._outside_a_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_a_body = 0
        super().on_message_complete()


@dataclass(frozen=True)
class Served:
    url: str
    thread: threading.Thread

    def raise_if_ended(self) -> None:
        if not self.thread.is_alive():
            raise PlatformFault("The portal stopped. The cause is printed above.")


@contextmanager
def serving_portal(platform: Platform, host: str, port: int) -> Iterator[Served]:
    """Serves the portal, and yields once it answers. Port 0 takes a free one."""
    platform.check(for_portal=True)
    ensure_catalog(platform)
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        app = create_app(platform, address if is_loopback else None)
        config = uvicorn.Config(
            app,
            http=_BoundedHeaders,
            log_level="error",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        served = Served(f"http://{f'[{address}]' if ':' in address else address}:{port}", thread)
        thread.start()
        try:
            while not server.started:
                served.raise_if_ended()
                time.sleep(0.02)
            if not is_loopback:
                log.warning("Other machines can reach the portal. It has no TLS, so put a proxy with TLS before it")
            yield served
        finally:
            server.should_exit = True
            thread.join(STOP_SECONDS + 1)


def _listen(host: str, port: int) -> socket.socket:
    # An empty host would mean every address.
    if not host.strip():
        raise Refused("--host is empty. Give an address, such as 127.0.0.1.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Refused(f"Port {port} of {host} cannot be used: {cause}. Give another --port or --host.") from None
