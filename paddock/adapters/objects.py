"""The object store: patches, logs, weights and evidence, by the hash of their content."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from paddock.adapters.files import file_sha256, place, replacing, touch, write_whole
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import Frozen, sha256

if TYPE_CHECKING:
    from paddock.adapters.bucket import Bucket

Model = TypeVar("Model", bound=Frozen)


class ObjectStore:
    """The object store in a folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, key: str) -> Path:
        """Where this machine's copy is, if it has one."""
        return self.root / _name(key)

    def locate(self, key: str) -> str:
        """An object's path or URL, for a message."""
        return str(self.path(key))

    def put(self, data: bytes) -> str:
        """Stores the bytes, and returns their key. Storing them again mends a damaged copy."""
        if not self.is_intact(key := sha256(data)):
            write_whole(self.path(key), data)
        return key

    def put_file(self, source: Path) -> str:
        if not self.is_intact(key := file_sha256(source)):
            with replacing(self.path(key)) as draft:
                shutil.copyfile(source, draft)
        return key

    def adopt(self, source: Path, key: str) -> None:
        """Stores a file as a hard link. `source` must have just matched `key`, and never be written to again."""
        target = self.path(key)
        if not (target.exists() and (target.samefile(source) or self._has_good_copy(key))):
            place(source, target)
        touch(target)

    def unchecked(self, key: str) -> bytes | None:
        """What is stored, even if it is damaged."""
        return self.path(key).read_bytes() if self.path(key).is_file() else None

    def is_intact(self, key: str) -> bool:
        return self._has_good_copy(key)

    def verified_path(self, key: str) -> Path:
        if not self.is_intact(key):
            raise self._damaged(key)
        return self.path(key)

    def get(self, key: str) -> bytes:
        if (data := self.unchecked(key)) is None or sha256(data) != key:
            raise self._damaged(key)
        return data

    def save(self, model: Frozen) -> str:
        return self.put(model.canonical())

    def load(self, model: type[Model], key: str) -> Model:
        return model.model_validate_json(self.get(key))

    def _has_good_copy(self, key: str) -> bool:
        touch(self.path(key))
        return self.path(key).is_file() and file_sha256(self.path(key)) == key

    def _damaged(self, key: str) -> PlatformFault:
        return PlatformFault(f"The stored object {self.locate(key)} is missing or damaged. Restore it from a backup.")


class BucketStore(ObjectStore):
    """The object store on S3. `root` holds copies of the objects that were needed as files, and may be emptied."""

    def __init__(self, root: Path, bucket: "Bucket") -> None:
        super().__init__(root)
        self._bucket = bucket

    def locate(self, key: str) -> str:
        return self._bucket.url(_in_bucket(key))

    def put(self, data: bytes) -> str:
        self._bucket.put(_in_bucket(key := sha256(data)), data)
        return key

    def put_file(self, source: Path) -> str:
        self._bucket.upload(_in_bucket(key := file_sha256(source)), source)
        return key

    def adopt(self, source: Path, key: str) -> None:
        if not self.is_intact(key):
            self._bucket.upload(_in_bucket(key), source)
        super().adopt(source, key)

    def unchecked(self, key: str) -> bytes | None:
        return self._bucket.get(_in_bucket(key))

    def is_intact(self, key: str) -> bool:
        """Whether the bucket's copy matches its key. It is downloaded, since a local copy proves nothing."""
        return self._bucket.download(_in_bucket(key), self.path(key)) and self._has_good_copy(key)


def _name(key: str) -> str:
    return f"sha256/{key[:2]}/{key}"


def _in_bucket(key: str) -> str:
    return f"objects/{_name(key)}"
