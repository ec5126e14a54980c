"""An image's name, by Docker's rules, and its JSON documents, as OCI and Docker's schema 2 define them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from pydantic.alias_generators import to_camel

from paddock.adapters.images.blobs import Blob
from paddock.domain.errors import Refused

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"

DIGEST = r"sha256:[0-9a-f]{64}"
DOCKER_HUB = "docker.io"

_HOST = r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*(:(?P<port>[0-9]{1,5}))?"
_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_PINNED = rf"(?P<name>{_PART}(/{_PART})*)(:\w[\w.-]{{0,127}})?@(?P<digest>{DIGEST})"


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True, defer_build=True)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_none=True)


class Descriptor(Document):
    media_type: str
    digest: Annotated[str, Field(pattern=f"^{DIGEST}$")]
    size: NonNegativeInt
    annotations: dict[str, str] | None = None

    @classmethod
    def of(cls, blob: Blob, media_type: str, annotations: dict[str, str] | None = None) -> Self:
        return cls(media_type=media_type, digest=blob.digest, size=blob.size, annotations=annotations)


class ImageManifest(Document):
    schema_version: Literal[2] = 2
    media_type: str = MANIFEST
    config: Descriptor
    layers: list[Descriptor]


def parse_reference(text: str) -> tuple[str, str, str]:
    """The host, the name and the digest."""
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
    return host, f"library/{pinned['name']}" if official else pinned["name"], pinned["digest"]


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in ("index.docker.io", "registry-1.docker.io") else host.lower()


def is_loopback(host: str) -> bool:
    return re.fullmatch(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?", host) is not None
