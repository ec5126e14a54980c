"""The registry: an OCI image layout in a folder."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from domain.errors import PlatformFault
from domain.frozen import sha256
from resources.files import file_sha256, replacing, write_whole
from resources.images.layers import TREE, unpack_layer

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar"
_TAG = "org.opencontainers.image.ref.name"


class Registry:
    def __init__(self, root: Path) -> None:
        self.root = root

    def push_base(self, layer: Path, labels: Mapping[str, str], tag: str) -> str:
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": [f"PYTHONPATH=/{TREE}"], "Labels": dict(labels)},
            "rootfs": {"type": "layers", "diff_ids": []},
        }
        return self._push(config, [], layer, tag)

    def append(self, base_digest: str, layer: Path, tag: str) -> str:
        """The base image plus one layer. Returns its digest, which depends on nothing else."""
        base = self._read(base_digest)
        return self._push(self._read(base["config"]["digest"]), base["layers"], layer, tag)

    def verify(self, digest: str) -> list[Path]:
        """Checks every byte of an image against its digest, and returns its layers."""
        manifest = self._read(digest)
        self._verified(manifest["config"]["digest"])
        return [self._verified(layer["digest"]) for layer in manifest["layers"]]

    def unpack(self, digest: str, root: Path) -> None:
        for layer in self.verify(digest):
            unpack_layer(layer, root)

    def _push(self, config: dict[str, Any], below: list[Any], layer: Path, tag: str) -> str:
        digest = f"sha256:{file_sha256(layer)}"
        with replacing(self._blob(digest)) as draft:
            shutil.copyfile(layer, draft)
        config["rootfs"]["diff_ids"].append(digest)
        layers = [*below, {"mediaType": _LAYER, "digest": digest, "size": layer.stat().st_size}]
        manifest = {"schemaVersion": 2, "mediaType": _MANIFEST, "config": self._put(_CONFIG, config), "layers": layers}
        descriptor = self._put(_MANIFEST, manifest)
        self._tag(descriptor, tag)
        return str(descriptor["digest"])

    def _tag(self, descriptor: dict[str, Any], tag: str) -> None:
        index = self.root / "index.json"
        with FileLock(self.root / ".lock"):
            listed = json.loads(index.read_bytes())["manifests"] if index.exists() else []
            manifests = [entry for entry in listed if entry.get("annotations", {}).get(_TAG) != tag]
            manifests.append({**descriptor, "annotations": {_TAG: tag}})
            write_whole(self.root / "oci-layout", _encode({"imageLayoutVersion": "1.0.0"}))
            write_whole(index, _encode({"schemaVersion": 2, "manifests": manifests}))

    def _put(self, media_type: str, document: dict[str, Any]) -> dict[str, Any]:
        data = _encode(document)
        digest = f"sha256:{sha256(data)}"
        write_whole(self._blob(digest), data)
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    def _read(self, digest: str) -> Any:
        return json.loads(self._verified(digest).read_bytes())

    def _verified(self, digest: str) -> Path:
        path = self._blob(digest)
        if not path.is_file() or f"sha256:{file_sha256(path)}" != digest:
            raise PlatformFault(f"The registry's blob {path} is missing or does not match its digest.")
        return path

    def _blob(self, digest: str) -> Path:
        return self.root / "blobs" / digest.replace(":", "/")


def _encode(document: dict[str, Any]) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
