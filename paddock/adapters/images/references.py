"""The names of images, by Docker's rules."""

import re
from typing import NamedTuple

from paddock.adapters.images.documents import DIGEST
from paddock.domain.errors import Refused

DOCKER_HUB = "docker.io"

_HOST = r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*(:(?P<port>[0-9]{1,5}))?"
_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_PINNED = rf"(?P<name>{_PART}(/{_PART})*)(:\w[\w.-]{{0,127}})?@(?P<digest>{DIGEST})"


class Reference(NamedTuple):
    host: str
    name: str
    digest: str


def parse_reference(text: str) -> Reference:
    first, slash, rest = text.partition("/")
    names_host = slash and ("." in first or ":" in first or first == "localhost" or first != first.lower())
    host, path = (canonical_host(first), rest) if names_host else (DOCKER_HUB, text)
    address, pinned = re.fullmatch(_HOST, host), re.fullmatch(_PINNED, path, re.ASCII)
    if not address or not pinned or int(address["port"] or 0) > 65535:
        raise Refused(
            "The base image is not named as [HOST/]NAME@sha256:DIGEST. "
            "`skopeo inspect docker://NAME:TAG` shows the digest of a tag."
        )
    official = host == DOCKER_HUB and "/" not in pinned["name"]
    return Reference(host, f"library/{pinned['name']}" if official else pinned["name"], pinned["digest"])


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in ("index.docker.io", "registry-1.docker.io") else host.lower()


def api_host(host: str) -> str:
    return "registry-1.docker.io" if host == DOCKER_HUB else host


def is_loopback(host: str) -> bool:
    return re.fullmatch(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?", host) is not None
