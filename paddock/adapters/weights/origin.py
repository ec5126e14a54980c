"""Where a model's files come from, as far as reading and storing them goes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paddock.adapters.files import file_sha256, open_given
from paddock.adapters.objects import ObjectStore
from paddock.domain.errors import Refused
from paddock.domain.text import printable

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
