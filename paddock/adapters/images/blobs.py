"""Content that is known by its digest, and is never held in memory whole."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from paddock.adapters.files import file_sha256, replacing
from paddock.domain.errors import PlatformFault

CHUNK_BYTES = 1 << 20
Chunks = Callable[[], Iterable[bytes]]


@dataclass(frozen=True)
class Blob:
    """Content with its digest. `chunks` starts anew at each call, so that a failed transfer can be repeated."""

    digest: str
    size: int
    chunks: Chunks

    @classmethod
    def of(cls, chunks: Chunks) -> Self:
        hashed, size = hashlib.sha256(), 0
        for chunk in chunks():
            hashed.update(chunk)
            size += len(chunk)
        return cls(f"sha256:{hashed.hexdigest()}", size, chunks)

    @classmethod
    def holding(cls, data: bytes) -> Self:
        return cls.of(lambda: [data])

    def checked_chunks(self, origin: str) -> Iterator[bytes]:
        hashed, size = hashlib.sha256(), 0
        for chunk in self.chunks():
            hashed.update(chunk)
            size += len(chunk)
            if size > self.size:
                break
            yield chunk
        if (f"sha256:{hashed.hexdigest()}", size) != (self.digest, self.size):
            raise PlatformFault(f"The blob {self.digest} of {origin} does not match its digest. Replace it there.")

    def save(self, target: Path, origin: str) -> None:
        with replacing(target) as draft, draft.open("wb") as file:
            file.writelines(self.checked_chunks(origin))


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def is_intact(path: Path, digest: str) -> bool:
    return path.is_file() and f"sha256:{file_sha256(path)}" == digest
