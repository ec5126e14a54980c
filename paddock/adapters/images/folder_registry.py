"""The registry of a single machine: an OCI image layout in a folder."""

import json
import tempfile
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from paddock.adapters.files import touch, write_whole
from paddock.adapters.images.blobs import Blob, file_chunks, is_intact
from paddock.adapters.images.documents import MANIFEST, Descriptor, ImageManifest
from paddock.adapters.images.registry import Registry
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import canonical

_TAG = "org.opencontainers.image.ref.name"
_LARGEST_MANIFEST = 4 << 20


class FolderRegistry(Registry):
    def __init__(self, root: Path) -> None:
        self.root = root

    def adopt_base(self, reference: str, tag: str) -> str:
        raise Refused(f"A folder cannot take {reference} as a base. Name a registry under [registry] in paddock.toml.")

    def reference(self, digest: str) -> str:
        return f"oci:{self.root}@{digest}"

    def check(self) -> None:
        try:
            nearest = next(folder for folder in [self.root, *self.root.parents] if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise PlatformFault(
                f"Images cannot be written to {self.root}: {error.strerror}. Make it a folder that you may write to."
            ) from None

    def copy_to(self, target: Registry) -> None:
        """Pushes every image under the same digest. One that has lost its tag gets another."""
        listed = [(entry["digest"], _tag_of(entry)) for entry in self._listed()]
        for file in sorted(self.root.glob("blobs/sha256/*")):
            if file.stat().st_size > _LARGEST_MANIFEST:
                continue
            try:
                manifest = ImageManifest.model_validate_json(data := file.read_bytes())
            except ValidationError:
                continue
            for part in (manifest.config, *manifest.layers):
                target._push_blob(Blob(part.digest, part.size, partial(file_chunks, self._path(part.digest))))
            tags = [tag for digest, tag in listed if digest == f"sha256:{file.name}"]
            for tag in tags or [f"untagged-{file.name}"]:
                target.put_manifest(Blob.holding(data), tag)

    def blobs(self) -> dict[str, Path]:
        return {f"sha256:{file.name}": file for file in self.root.glob("blobs/sha256/[0-9a-f]*")}

    def parts_of(self, digests: Collection[str]) -> set[str]:
        """These blobs, and the config and layers of each that is an image. A submitter can name any blob."""
        parts = set(digests)
        for digest in digests:
            if not (path := self._path(digest)).exists() or path.stat().st_size <= _LARGEST_MANIFEST:
                with suppress(ValidationError):
                    manifest = ImageManifest.model_validate_json(self._verified(digest).read_bytes())
                    parts |= {part.digest for part in (manifest.config, *manifest.layers)}
        return parts

    def tagged(self) -> set[str]:
        return {entry["digest"] for entry in self._listed()}

    def untag(self, digests: Collection[str]) -> None:
        if self.tagged() & set(digests):
            with FileLock(self.root / ".lock"):
                self._list([entry for entry in self._listed() if entry["digest"] not in digests])

    def _is_appended(self, layer: Descriptor, position: int) -> bool:
        # Older homes hold layers with no mark. A base in a folder has one layer, so the others were appended.
        return super()._is_appended(layer, position) or (position > 0 and not layer.annotations)

    def lost(self, digest: str) -> PlatformFault:
        return PlatformFault(f"The registry's blob {self._path(digest)} is missing or does not match its digest.")

    def has(self, digest: str, size: int) -> bool:
        touch(self._path(digest))
        return is_intact(self._path(digest), digest)

    def manifest(self, tag_or_digest: str) -> bytes | None:
        digests = [tag_or_digest]
        if ":" not in tag_or_digest:
            digests = [entry["digest"] for entry in self._listed() if _tag_of(entry) == tag_or_digest]
        return next((self._path(each).read_bytes() for each in digests if is_intact(self._path(each), each)), None)

    def upload(self, blob: Blob, origin: str) -> None:
        blob.save(self._path(blob.digest), origin)

    def put_manifest(self, manifest: Blob, tag: str) -> None:
        self._push_blob(manifest)
        with FileLock(self.root / ".lock"):
            manifests = [entry for entry in self._listed() if _tag_of(entry) != tag]
            manifests.append(Descriptor.of(manifest, MANIFEST, {_TAG: tag}).plain())
            self._list(manifests)

    def _list(self, manifests: list[Any]) -> None:
        write_whole(self.root / "oci-layout", canonical({"imageLayoutVersion": "1.0.0"}))
        write_whole(self.root / "index.json", canonical({"schemaVersion": 2, "manifests": manifests}))

    def read(self, blob: Descriptor) -> bytes:
        return self._file(blob).read_bytes()

    def _file(self, blob: Descriptor) -> Path:
        return self._verified(blob.digest)

    def _verified(self, digest: str) -> Path:
        if not is_intact(path := self._path(digest), digest):
            raise self.lost(digest)
        return path

    def _listed(self) -> list[Any]:
        index = self.root / "index.json"
        return json.loads(index.read_bytes())["manifests"] if index.exists() else []

    def _path(self, digest: str) -> Path:
        return self.root / "blobs" / digest.replace(":", "/")


def _tag_of(entry: Any) -> Any:
    return entry.get("annotations", {}).get(_TAG)
