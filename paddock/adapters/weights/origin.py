"""Where a model's files come from, as far as reading and storing them goes."""

import hashlib
import json
import logging
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from paddock.adapters.files import file_sha256, open_given, place
from paddock.adapters.hub import Hub, HubFile
from paddock.adapters.objects import ObjectStore
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.text import printable

log = logging.getLogger("paddock")

LARGEST_SMALL_FILE = 100_000_000


class Origin(ABC):
    def __init__(self, name: str, sizes: Mapping[str, int]) -> None:
        self.name = printable(name)
        self.sizes = sizes
        self.transferred_bytes = 0

    @abstractmethod
    def first_bytes(self, file: str, count: int) -> bytes:
        """A file's first `count` bytes. The rest of it is not transferred."""

    @abstractmethod
    def path(self, file: str) -> Path:
        """The whole file, on this machine."""

    def what(self, file: str) -> str:
        return f"{printable(file)} of {self.name}"

    def check_small(self, file: str) -> None:
        if self.sizes[file] > LARGEST_SMALL_FILE:
            raise Refused(f"{self.what(file)} is over the limit of {LARGEST_SMALL_FILE / 1e6:g} MB.")

    def read(self, file: str) -> bytes:
        self.check_small(file)
        with open_given(self.path(file)) as opened:
            return opened.read()

    def json(self, file: str) -> dict[str, Any]:
        """The JSON object in a file, or an empty one if there is no such file."""
        if file not in self.sizes:
            return {}
        try:
            value = json.loads(self.read(file).decode())
        except (ValueError, RecursionError) as error:
            raise Refused(f"{self.what(file)} is not valid JSON in UTF-8: {error}.") from None
        if not isinstance(value, dict):
            raise Refused(f"{self.what(file)} must hold a JSON object.")
        return value


class FolderOrigin(Origin):
    def __init__(self, folder: Path) -> None:
        try:
            sizes = {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise Refused(f"Cannot read the model's folder {printable(str(folder))}: {cause}.") from None
        super().__init__(str(folder), sizes)
        self._folder = folder

    def first_bytes(self, file: str, count: int) -> bytes:
        with open_given(self.path(file)) as opened:
            return opened.read(count)

    def path(self, file: str) -> Path:
        return self._folder / file

    def store(self, file: str, objects: ObjectStore) -> str:
        """Stores a copy and not a link, because the folder's owner may write to the file again."""
        open_given(self.path(file)).close()
        key = file_sha256(self.path(file))
        if objects.is_intact(key):
            return key
        self.transferred_bytes += self.sizes[file]
        return objects.put_file(self.path(file))


class HubOrigin(Origin):
    """One commit on the hub. Each file is downloaded once, whichever repository, commit or home asks for it."""

    def __init__(self, hub: Hub, repo: str, commit: str, downloads: Path, objects: ObjectStore) -> None:
        self._files = {file.name: file for file in hub.files(repo, commit)}
        super().__init__(repo, {name: file.size for name, file in self._files.items()})
        self._hub, self._downloads, self._objects = hub, downloads, objects
        self._verified: set[str] = set()
        self._served: set[str] = set()

    def first_bytes(self, file: str, count: int) -> bytes:
        """They come from the hub, since a copy at hand would have to be read whole to be believed."""
        return self._hub.first_bytes(self._files[file], count)

    def path(self, file: str) -> Path:
        self._require_access(file)
        blob = self._blob(file)
        self._downloads.mkdir(parents=True, exist_ok=True)
        with FileLock(blob.with_name(f".{blob.name}.lock")):
            if not self._is_at_hand(file):
                self._download(file)
        return blob

    def key(self, file: str) -> str:
        """A file's SHA-256. The hub knows that of a large one, so it is not downloaded."""
        self._require_access(file)
        return self._files[file].sha256 or file_sha256(self.path(file))

    def _require_access(self, name: str) -> None:
        """The caches hold what a token fetched, and the hub lists even a gated model's files to anyone."""
        if self._hub.anonymous and name not in self._served:
            self.first_bytes(name, 1)
            self._served.add(name)

    def _blob(self, name: str) -> Path:
        file = self._files[name]
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", content_id := file.sha256 or file.blob_id):
            # The hub lists a gated model's files with their hashes masked. Asking for one gives the real cause.
            self._hub.first_bytes(file, 1)
            raise PlatformFault(f"The hub gives no hash for {self.what(name)}.")
        return self._downloads / content_id

    def _is_at_hand(self, name: str) -> bool:
        if name in self._verified:
            return True
        file, blob = self._files[name], self._blob(name)
        stored = [self._objects.path(file.sha256)] if file.sha256 else []
        for copy in (blob, *stored, self._hub.snapshot_folder(file.repo, file.commit) / name):
            if _matches(copy, file):
                if copy != blob:
                    place(copy, blob)
                self._verified.add(name)
                return True
        return False

    def _download(self, name: str) -> None:
        file, blob = self._files[name], self._blob(name)
        if file.sha256:
            log.info("Downloading %s (%.0f MB)", self.what(name), file.size / 1e6)
        # The folder outlives an interruption, so that the client can resume.
        partial = blob.with_name(f".{blob.name}.partial")
        downloaded = self._hub.download(file, partial)
        try:
            if not _matches(downloaded, file):
                raise PlatformFault(f"{self.what(name)} was damaged on its way from the hub.")
            place(downloaded, blob)
        finally:
            shutil.rmtree(partial)
        self._verified.add(name)
        self.transferred_bytes += file.size


def _matches(path: Path, file: HubFile) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    if file.sha256:
        return file_sha256(path) == file.sha256
    as_in_git = hashlib.new("sha1" if len(file.blob_id) == 40 else "sha256", b"blob %d\0" % file.size)
    with path.open("rb") as opened:
        return hashlib.file_digest(opened, lambda: as_in_git).hexdigest() == file.blob_id
