"""Serves the portal from a thread of this process."""

import ipaddress
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn

from paddock.domain.errors import PlatformFault, Refused
from paddock.services.platform import Platform
from paddock.services.warehouse.query import ensure_catalog
from paddock.web.serving.app import create_app

STOP_SECONDS = 5


@dataclass(frozen=True)
class Served:
    url: str
    is_loopback: bool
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
            app, log_level="error", ws="none", server_header=False, timeout_graceful_shutdown=STOP_SECONDS
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        served = Served(f"http://{f'[{address}]' if ':' in address else address}:{port}", is_loopback, thread)
        thread.start()
        try:
            while not server.started:
                served.raise_if_ended()
                time.sleep(0.02)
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
