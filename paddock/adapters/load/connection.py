"""Where requests go, and a socket that never blocks and knows when its bytes arrived."""

import errno
import fcntl
import os
import socket
import ssl
import struct
import sys
import termios
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import SplitResult

Place = tuple[socket.AddressFamily, Any]

# Linux then notes when each TCP packet arrived, so a busy reader does not make it look late. Python has no name for it.
_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_READ_BYTES = 65536


@dataclass
class Server:
    """`places` are the addresses of its name, in the order to try them. Each request has `prefix` and `headers`."""

    places: list[Place]
    name: str = "engine"
    port: int | None = None
    tls: ssl.SSLContext | None = None
    prefix: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def at_url(cls, url: SplitResult) -> Self:
        """The name is looked up once, so that no request waits for that."""
        name, is_secure = (url.hostname or "").encode("idna").decode(), url.scheme == "https"
        found = socket.getaddrinfo(name, url.port or (443 if is_secure else 80), type=socket.SOCK_STREAM)
        places: list[Place] = [(family, address) for family, _, _, _, address in found]
        return cls(places, name, url.port, ssl.create_default_context() if is_secure else None)

    def request(self, method: str, route: str, body: bytes = b"", headers: Mapping[str, str] | None = None) -> bytes:
        host = f"[{self.name}]" if ":" in self.name else self.name
        fields = {
            "Host": f"{host}:{self.port}" if self.port else host,
            "User-Agent": "paddock",
            "Accept": "*/*",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **self.headers,
            **(headers or {}),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        return f"{method} {self.prefix}{route} HTTP/1.1\r\n{head}\r\n".encode() + body

    def try_last(self, place: Place) -> None:
        self.places.remove(place)
        self.places.append(place)


def wall_offset() -> float:
    """How far the wall clock, on which the kernel notes arrivals, is ahead of `perf_counter`."""
    for _ in range(5):
        before, wall, after = time.perf_counter(), time.time(), time.perf_counter()
        if after - before < 20e-6:
            break
    return wall - after


class Connection:
    """`is_open` once the server can be sent a request. `arrived` is when the bytes last read did, on `perf_counter`."""

    def __init__(self, place: Place) -> None:
        self.place, self.is_open, self.arrived = place, False, time.perf_counter()
        # With room for notes, the other end of a Unix socket could fill this process with open files.
        self._note_bytes = 0
        self._unsent = memoryview(b"")
        family, address = place
        self.socket = socket.socket(family)
        try:
            self.socket.setblocking(False)
            if family != socket.AF_UNIX:
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._ask_for_kernel_times()
            if (code := self.socket.connect_ex(address)) not in (0, errno.EINPROGRESS):
                raise OSError(code, os.strerror(code))
        except BaseException:
            self.socket.close()
            raise

    @property
    def has_kernel_times(self) -> bool:
        return self._note_bytes > 0

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def is_quiet(self) -> bool:
        """Whether the server has neither closed it nor sent anything since the last read."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_delivered(self) -> bool:
        """Whether the server's host is known to have acknowledged every byte sent."""
        with suppress(OSError):
            return not self._unsent and not any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)))
        return False

    def send(self, message: bytes) -> None:
        """It goes out as `flush` is called."""
        self._unsent = memoryview(bytes(self._unsent) + message)

    def flush(self) -> None:
        self._write()
        if self._unsent and not self.is_open:
            try:
                self.socket.getpeername()
            except OSError:
                return
        self.is_open = True

    def read(self, offset: float) -> bytes | None:
        """Empty at the end, and None if there is nothing yet. `offset` is from `wall_offset`."""
        try:
            data, notes, _, _ = self.socket.recvmsg(_READ_BYTES, self._note_bytes)
        except BlockingIOError:
            return None
        now = time.perf_counter()
        if notes:
            seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
            # Outside these bounds, the wall clock was set meanwhile.
            if self.arrived <= (noted := seconds - offset + nanoseconds * 1e-9) <= now:
                now = noted
        self.arrived = now
        return data

    def _write(self) -> None:
        if not self._unsent:
            return
        try:
            self._unsent = self._unsent[self.socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError as error:
            # A server may refuse a request and close before it has read all of it. Its answer can still be read.
            if error.errno in (errno.EPIPE, errno.ECONNRESET):
                self._unsent = memoryview(b"")
            elif code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code)) from None
            elif error.errno != errno.ENOTCONN:
                raise

    def _ask_for_kernel_times(self) -> None:
        if sys.platform == "linux":
            with suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
                self._note_bytes = socket.CMSG_SPACE(_TIMESPEC.size)


class SecureConnection(Connection):
    """TLS in memory, so that the socket and its arrival times stay ours."""

    def __init__(self, place: Place, context: ssl.SSLContext, name: str) -> None:
        self._incoming, self._outgoing, self._waiting = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        super().__init__(place)

    def send(self, message: bytes) -> None:
        self._waiting += message

    def flush(self) -> None:
        with suppress(ssl.SSLWantReadError):
            if not self.is_open:
                self._tls.do_handshake()
                self.is_open = True
            while self._waiting:
                self._waiting = self._waiting[self._tls.write(self._waiting) :]
        super().send(self._outgoing.read())
        self._write()

    def read(self, offset: float) -> bytes | None:
        if not (sealed := super().read(offset)):
            return sealed
        self._incoming.write(sealed)
        if not self.is_open:
            return None
        data = b""
        try:
            while self._incoming.pending or self._tls.pending():
                if not (more := self._tls.read(_READ_BYTES)):
                    raise ssl.SSLZeroReturnError
                data += more
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            # The server has said goodbye, and may wait for us to close. The next read then finds the end.
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RD)
            return data
        return data or None
