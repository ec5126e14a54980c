"""Where requests go, and their bytes."""

import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import SplitResult

Place = tuple[socket.AddressFamily, Any]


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
    def at_path(cls, path: str) -> Self:
        return cls([(socket.AF_UNIX, path)])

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
        lines = [
            f"{method} {self.prefix}{route} HTTP/1.1",
            *(f"{name}: {value}" for name, value in fields.items()),
            "",
            "",
        ]
        return "\r\n".join(lines).encode() + body

    def try_last(self, place: Place) -> None:
        self.places.remove(place)
        self.places.append(place)
