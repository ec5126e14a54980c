"""The object store: patches, logs and evidence, by the hash of their content."""

import shutil
from pathlib import Path
from typing import TypeVar

from domain.errors import PlatformFault
from domain.frozen import Frozen, sha256
from resources.files import file_sha256, replacing, write_whole

Model = TypeVar("Model", bound=Frozen)


class ObjectStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.inbox = root / "inbox"

    def path(self, key: str) -> Path:
        return self.root / "sha256" / key[:2] / key

    def put(self, data: bytes) -> str:
        """Storing the same bytes again mends a damaged copy."""
        key = sha256(data)
        if not self.is_intact(key):
            write_whole(self.path(key), data)
        return key

    def put_file(self, source: Path) -> str:
        key = file_sha256(source)
        if not self.is_intact(key):
            with replacing(self.path(key)) as draft:
                shutil.copyfile(source, draft)
        return key

    def is_intact(self, key: str) -> bool:
        return self.path(key).is_file() and file_sha256(self.path(key)) == key

    def verified_path(self, key: str) -> Path:
        if not self.is_intact(key):
            raise PlatformFault(f"The stored object {self.path(key)} is missing or damaged. Restore it from a backup.")
        return self.path(key)

    def get(self, key: str) -> bytes:
        return self.verified_path(key).read_bytes()

    def save(self, model: Frozen) -> str:
        return self.put(model.canonical())

    def load(self, model: type[Model], key: str) -> Model:
        return model.model_validate_json(self.get(key))
