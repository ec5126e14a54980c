"""Where files are dropped to be submitted: a folder, or a prefix in the bucket."""

import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from paddock.domain.errors import PlatformFault, Refused

if TYPE_CHECKING:
    from paddock.adapters.bucket import Bucket

SETTLE_SECONDS = 2.0
LARGEST_DOWNLOAD = 100_000_000


@dataclass(frozen=True, order=True)
class Dropped:
    """A file in the inbox. It is `settled` once nobody is writing to it."""

    at: float
    name: str
    settled: bool = True
    size: int = 0

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.name).parts


class Inbox(ABC):
    location: str

    @abstractmethod
    def listing(self) -> list[Dropped]: ...

    @abstractmethod
    def opened(self, file: Dropped) -> AbstractContextManager[Path]:
        """An ordinary file of the same name, or else `Refused`."""

    @abstractmethod
    def remove(self, file: Dropped) -> None: ...

    @abstractmethod
    def set_aside(self, files: Sequence[Dropped], reason: str) -> str:
        """Moves refused files out of the inbox with the reason, and returns where they went."""


class FolderInbox(Inbox):
    def __init__(self, objects: Path) -> None:
        self.folder, self._refused = objects / "inbox", objects / "inbox-refused"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.location = str(self.folder)

    def listing(self) -> list[Dropped]:
        found = []
        for folder, folders, files in os.walk(self.folder):
            for path in (Path(folder, name) for name in (*files, *folders)):
                try:
                    # The time of the last change, which a sender cannot set back as it can that of the last write.
                    changed = path.lstat().st_ctime
                except FileNotFoundError:
                    continue
                if path.is_symlink() or not path.is_dir():
                    settled = abs(time.time() - changed) >= SETTLE_SECONDS
                    found.append(Dropped(changed, str(path.relative_to(self.folder)), settled))
        return found

    @contextmanager
    def opened(self, file: Dropped) -> Iterator[Path]:
        if (path := self.folder / file.name).is_symlink() or not path.is_file():
            raise Refused("The inbox takes ordinary files only.")
        yield path

    def remove(self, file: Dropped) -> None:
        (self.folder / file.name).unlink()

    def set_aside(self, files: Sequence[Dropped], reason: str) -> str:
        folder = self._refused / str(time.time_ns())
        (folder / "file").mkdir(parents=True)
        (folder / "reason.txt").write_text(
            f"{self.folder / files[0].name}: {reason}\n", "utf-8", errors="backslashreplace"
        )
        for file in files:
            (self.folder / file.name).rename(folder / "file" / file.parts[-1])
        return str(folder)


class BucketInbox(Inbox):
    _PREFIX = "objects/inbox/"

    def __init__(self, bucket: "Bucket") -> None:
        self._bucket, self.location = bucket, bucket.url(self._PREFIX)

    def listing(self) -> list[Dropped]:
        """The objects in the inbox. A name that ends with a slash is only a console's empty folder."""
        found = (each for each in self._bucket.listing(self._PREFIX) if not each.name.endswith("/"))
        return [Dropped(f.modified.timestamp(), f.name.removeprefix(self._PREFIX), size=f.size) for f in found]

    @contextmanager
    def opened(self, file: Dropped) -> Iterator[Path]:
        if file.size > LARGEST_DOWNLOAD or len(file.parts[-1].encode()) > 255:
            raise Refused(f"The inbox takes files of up to {LARGEST_DOWNLOAD / 1e6:g} MB, with names of 255 bytes.")
        with tempfile.TemporaryDirectory(prefix="paddock-inbox-") as folder:
            if not self._bucket.download(self._PREFIX + file.name, path := Path(folder, file.parts[-1])):
                raise PlatformFault(f"{self.location}{file.name} was deleted while it was being taken.")
            yield path

    def remove(self, file: Dropped) -> None:
        self._bucket.delete(self._PREFIX + file.name)

    def set_aside(self, files: Sequence[Dropped], reason: str) -> str:
        folder = f"objects/inbox-refused/{time.time_ns()}"
        said = f"{self.location}{files[0].name}: {reason}\n"
        self._bucket.put(f"{folder}/reason.txt", said.encode(errors="backslashreplace"))
        for file in files:
            self._bucket.move(self._PREFIX + file.name, f"{folder}/file/{file.parts[-1][-200:]}")
        return self._bucket.url(folder)
