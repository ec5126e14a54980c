"""The registry of a cluster: one repository of any OCI registry, and the base images that it takes from others."""

import json
from pathlib import Path

from pydantic import Field

from paddock.adapters.files import touch
from paddock.adapters.images.blobs import is_intact
from paddock.adapters.images.connection import Connection, patiently
from paddock.adapters.images.documents import (
    CONFIG,
    LAYER,
    Descriptor,
    Document,
    ImageManifest,
    canonical_host,
    is_loopback,
    parse_reference,
)
from paddock.adapters.images.registry import Registry
from paddock.adapters.images.repository import Repository
from paddock.adapters.settings import RegistrySettings
from paddock.domain.errors import Refused

# The bytes are the same under Docker's name and under OCI's, and an OCI manifest may use only the latter.
_OCI_LAYERS = {
    "application/vnd.docker.image.rootfs.diff.tar": LAYER,
    "application/vnd.docker.image.rootfs.diff.tar.gzip": f"{LAYER}+gzip",
    **{kind: kind for kind in (LAYER, f"{LAYER}+gzip", f"{LAYER}+zstd")},
}


class _Platform(Document):
    os: str
    architecture: str
    variant: str | None = None

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class _Listed(Descriptor):
    platform: _Platform | None = None


class _Index(Document):
    manifests: list[_Listed]


class _RootFolder(Document):
    diff_ids: list[str] = Field(alias="diff_ids")


class _Config(_Platform):
    rootfs: _RootFolder


def read_base(source: Repository, digest: str) -> ImageManifest:
    """The image for linux/amd64, in OCI's media types. No layer is read."""
    try:
        manifest = _choose(source, digest)
        config = _Config.model_validate_json(source.read(manifest.config))
    except (ValueError, TypeError):
        raise Refused(f"{source}@{digest} is not an OCI or Docker schema 2 image. Name vLLM's image.") from None
    if str(config) != "linux/amd64":
        raise Refused(f"{source}@{digest} is for {config}. Name an image for linux/amd64.")
    if len(config.rootfs.diff_ids) != len(manifest.layers):
        raise Refused(f"The manifest and the config of {source}@{digest} list different layers. Name another image.")
    if unknown := sorted({layer.media_type for layer in manifest.layers} - _OCI_LAYERS.keys()):
        raise Refused(f"{source}@{digest} has a layer of type {unknown[0]}. Name an image made of tar files.")
    layers = [_retyped(layer, _OCI_LAYERS[layer.media_type]) for layer in manifest.layers]
    return ImageManifest(config=_retyped(manifest.config, CONFIG), layers=layers)


def _choose(source: Repository, digest: str) -> ImageManifest:
    if (data := source.manifest(digest)) is None:
        raise Refused(f"{source} has no image {digest}. Check the name and the digest.")
    if "manifests" not in json.loads(data):
        return ImageManifest.model_validate_json(data)
    listed = _Index.model_validate_json(data).manifests
    # Of several variants, the lowest runs on every processor.
    fitting = [(p.variant or "", entry.digest) for entry in listed if (p := entry.platform) and str(p) == "linux/amd64"]
    if not fitting:
        raise Refused(f"{source}@{digest} lists no image for linux/amd64. Name one that does.")
    return _choose(source, min(fitting, key=lambda each: each[0])[1])


def _retyped(blob: Descriptor, media_type: str) -> Descriptor:
    """The blob under another media type. It loses its annotations, since appended layers now belong to the base."""
    return Descriptor(media_type=media_type, digest=blob.digest, size=blob.size)


class RemoteRegistry(Repository, Registry):
    """Images in a remote repository. `cache` holds downloaded layers, and may be emptied at any time."""

    def __init__(self, settings: RegistrySettings, cache: Path) -> None:
        self._settings, self._cache = settings, cache
        host, name = settings.repository.split("/", 1)
        super().__init__(Connection(canonical_host(host), plain_http=settings.plain_http, ours=True), name)

    def adopt_base(self, reference: str, tag: str) -> str:
        host, name, digest = parse_reference(reference)
        nearby = host == self._connection.host
        # `plain_http` is said of our registry. It must not take a public one's credential off TLS.
        plain_http = self._settings.plain_http and is_loopback(host)
        source = Repository(self._connection if nearby else Connection(host, plain_http=plain_http, ours=False), name)
        manifest = read_base(source, digest)
        for blob in [manifest.config, *manifest.layers]:
            if not self.has(blob.digest, blob.size):
                self.upload(source.blob(blob), str(source), mount_from=name if nearby else None)
        return self._push_manifest(manifest, tag)

    def reference(self, digest: str) -> str:
        return f"{self._settings.repository}@{digest}"

    def _file(self, blob: Descriptor) -> Path:
        path = self._cache / blob.digest.replace(":", "/")
        if not is_intact(path, blob.digest):
            patiently(lambda: self.blob(blob).save(path, str(self)))
        elif not self.has(blob.digest, blob.size):  # Nodes pull from the registry, whatever is cached here.
            raise self.lost(blob.digest)
        touch(path)
        return path
