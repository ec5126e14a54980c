"""The JSON documents of an image, as OCI and Docker's schema 2 define them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from pydantic.alias_generators import to_camel

from paddock.adapters.images.blobs import Blob

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"

DIGEST = r"sha256:[0-9a-f]{64}"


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
