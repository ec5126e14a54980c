"""What is done with images, wherever they are kept. The same inputs give the same digest in every registry."""

import json
import re
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from paddock.adapters.images.blobs import Blob, Chunks, file_chunks
from paddock.adapters.images.documents import CONFIG, LAYER, Descriptor, ImageManifest
from paddock.adapters.images.layers import TREE, layer_chunks, unpack_layer
from paddock.adapters.images.weight_layers import in_small_shards
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import canonical

_APPENDED = "dev.paddock.layer.appended"
_TITLE = "org.opencontainers.image.title"


class Registry(ABC):
    def push_base(self, layer: Path, labels: Mapping[str, str], tag: str) -> str:
        layers = [self._push_layer(layer)]
        return self._push_image(_config({"Env": [f"PYTHONPATH=/{TREE}"], "Labels": dict(labels)}, layers), layers, tag)

    @abstractmethod
    def adopt_base(self, reference: str, tag: str) -> str:
        """Makes someone else's image, named with its digest, a base to append to. Returns its digest here."""

    def append(self, base_digest: str, layer: Path, tag: str) -> str:
        """The base image plus one layer. Returns its digest, which depends on nothing else."""
        base = self._image(base_digest)
        config = json.loads(self.read(base.config))
        added = self._push_layer(layer, {_APPENDED: "true"})
        config["rootfs"]["diff_ids"].append(added.digest)
        if config.get("history"):
            config["history"].append({"created_by": "paddock"})
        return self._push_image(config, [*base.layers, added], tag)

    def push_files(self, folder: Callable[[], Path], tag: str) -> str:
        """An image of a folder's files, to mount as a volume. `folder` is called only if `tag` is not here whole."""
        if (tagged := self.manifest(tag)) is not None:
            manifest = self._image(digest := Blob.holding(tagged).digest)
            if all(self.has(blob.digest, blob.size) for blob in [manifest.config, *manifest.layers]):
                return digest
        root = folder()
        files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
        # The hub's client keeps its locks and notes there.
        files = {name: path for name, path in files.items() if not name.startswith(".cache/")}
        if not files:
            raise PlatformFault(f"{root} holds no file to push as {tag}. Remove it, so that it is fetched again.")
        layers = []
        for name, entry in sorted(in_small_shards(files).items()):
            chunks = partial(layer_chunks, {name: entry}, "")
            blob = self.stream(chunks) if name.endswith(".safetensors") else self._push_blob(Blob.of(chunks))
            layers.append(Descriptor.of(blob, LAYER, {_TITLE: name}))
        return self._push_image(_config({}, layers), layers, tag)

    def verify(self, digest: str) -> list[Path]:
        """Checks that an image is whole. Returns the layers that `append` added, oldest first, every byte checked."""
        manifest = self._image(digest)
        self.read(manifest.config)
        appended = []
        for position, layer in enumerate(manifest.layers):
            if self._is_appended(layer, position):
                appended.append(self._file(layer))
            elif not self.has(layer.digest, layer.size):
                raise self.lost(layer.digest)
        return appended

    def unpack(self, digest: str, root: Path) -> None:
        manifest = self._image(digest)
        self.read(manifest.config)
        for layer in [self._file(layer) for layer in manifest.layers]:
            try:
                unpack_layer(layer, root)
            except tarfile.TarError as error:
                raise PlatformFault(
                    f"{self.reference(digest)} cannot be unpacked for a sandbox: {error}. Run it on Kubernetes."
                ) from None

    @abstractmethod
    def reference(self, digest: str) -> str:
        """The name under which other programs find an image."""

    @abstractmethod
    def check(self) -> None:
        """Raises PlatformFault unless images can be pushed. Leaves nothing behind."""

    def _is_appended(self, layer: Descriptor, position: int) -> bool:
        return _APPENDED in (layer.annotations or {})

    def _push_layer(self, layer: Path, annotations: dict[str, str] | None = None) -> Descriptor:
        return Descriptor.of(self._push_blob(Blob.of(partial(file_chunks, layer))), LAYER, annotations)

    def _push_image(self, config: dict[str, Any], layers: list[Descriptor], tag: str) -> str:
        stored = Descriptor.of(self._push_blob(Blob.holding(canonical(config))), CONFIG)
        return self._push_manifest(ImageManifest(config=stored, layers=layers), tag)

    def _push_blob(self, blob: Blob) -> Blob:
        if not self.has(blob.digest, blob.size):
            self.upload(blob, "the file being pushed")
        return blob

    def _push_manifest(self, manifest: ImageManifest, tag: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII):
            raise PlatformFault(f'"{tag}" cannot be an image\'s tag. Use at most 128 letters, digits, "_", "." or "-".')
        blob = Blob.holding(canonical(manifest.plain()))
        self.put_manifest(blob, tag)
        return blob.digest

    def _image(self, digest: str) -> ImageManifest:
        if (manifest := self.manifest(digest)) is None:
            raise self.lost(digest)
        try:
            return ImageManifest.model_validate_json(manifest)
        except ValidationError:
            raise PlatformFault(f"{self.reference(digest)} is not an image of Paddock's. Remove it.") from None

    # Where the bytes are kept. Whatever is read by its digest is checked against it.

    @abstractmethod
    def lost(self, digest: str) -> PlatformFault: ...

    @abstractmethod
    def has(self, digest: str, size: int) -> bool: ...

    @abstractmethod
    def upload(self, blob: Blob, origin: str) -> None: ...

    def stream(self, chunks: Chunks) -> Blob:
        """As `_push_blob`. A registry that can take content before its digest reads it only once."""
        return self._push_blob(Blob.of(chunks))

    @abstractmethod
    def put_manifest(self, manifest: Blob, tag: str) -> None: ...

    @abstractmethod
    def manifest(self, tag_or_digest: str) -> bytes | None: ...

    @abstractmethod
    def read(self, blob: Descriptor) -> bytes: ...

    @abstractmethod
    def _file(self, blob: Descriptor) -> Path: ...


def _config(settings: dict[str, Any], layers: list[Descriptor]) -> dict[str, Any]:
    rootfs = {"type": "layers", "diff_ids": [layer.digest for layer in layers]}
    return {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
