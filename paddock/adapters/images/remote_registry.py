"""The registry of a cluster: one repository of any OCI registry."""

from collections.abc import Callable, Iterable
from pathlib import Path

from paddock.adapters.files import touch
from paddock.adapters.images.bases import read_base
from paddock.adapters.images.blobs import Blob, is_intact
from paddock.adapters.images.connection import Connection
from paddock.adapters.images.documents import Descriptor
from paddock.adapters.images.references import canonical_host, is_loopback, parse_reference
from paddock.adapters.images.registry import Registry
from paddock.adapters.images.repository import Repository
from paddock.adapters.images.retries import patiently
from paddock.adapters.settings import RegistrySettings
from paddock.domain.errors import PlatformFault


class RemoteRegistry(Registry):
    """Images in a remote repository. `cache` holds downloaded layers, and may be emptied at any time."""

    def __init__(self, settings: RegistrySettings, cache: Path) -> None:
        self._settings, self._cache = settings, cache
        host, name = settings.repository.split("/", 1)
        self._connection = Connection(canonical_host(host), plain_http=settings.plain_http, ours=True)
        self._repository = Repository(self._connection, name)

    def adopt_base(self, reference: str, tag: str) -> str:
        host, name, digest = parse_reference(reference)
        nearby = host == self._connection.host
        # `plain_http` is said of our registry. It must not take a public one's credential off TLS.
        plain_http = self._settings.plain_http and is_loopback(host)
        source = Repository(self._connection if nearby else Connection(host, plain_http=plain_http, ours=False), name)
        manifest = read_base(source, digest)
        for blob in [manifest.config, *manifest.layers]:
            if not self._has(blob.digest, blob.size):
                self._repository.upload(source.blob(blob), str(source), mount_from=name if nearby else None)
        return self._push_manifest(manifest, tag)

    def reference(self, digest: str) -> str:
        return f"{self._settings.repository}@{digest}"

    def check(self) -> None:
        self._repository.try_pushing()

    def _lost(self, digest: str) -> PlatformFault:
        return self._repository.lost(digest)

    def _has(self, digest: str, size: int) -> bool:
        return self._repository.has(digest, size)

    def _tagged(self, tag: str) -> str | None:
        manifest = self._repository.manifest(tag)
        return None if manifest is None else Blob.holding(manifest).digest

    def _store(self, blob: Blob) -> None:
        self._repository.upload(blob, "the file being pushed")

    def _push_large(self, chunks: Callable[[], Iterable[bytes]]) -> Blob:
        return self._repository.stream(chunks)

    def _store_manifest(self, manifest: Blob, tag: str) -> None:
        self._repository.put_manifest(manifest, tag)

    def _read_manifest(self, digest: str) -> bytes:
        if (manifest := self._repository.manifest(digest)) is None:
            raise self._lost(digest)
        return manifest

    def _read(self, blob: Descriptor) -> bytes:
        return self._repository.read(blob)

    def _file(self, blob: Descriptor) -> Path:
        path = self._cache / blob.digest.replace(":", "/")
        if not is_intact(path, blob.digest):
            patiently(lambda: self._repository.blob(blob).save(path, str(self._repository)))
        elif not self._has(blob.digest, blob.size):  # Nodes pull from the registry, whatever is cached here.
            raise self._lost(blob.digest)
        touch(path)
        return path
