"""Layers: plain tar files with fixed order, owners and times. They are not compressed, as zlib's output varies."""

import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from paddock.adapters.files import replacing
from paddock.adapters.images.blobs import CHUNK_BYTES, file_chunks

TREE = "opt/vllm"
"""Where any engine's package lies in an image. Stored images have this path."""

_WHITEOUT = ".wh."


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Program:
    """A file that can be executed."""

    path: Path


@dataclass(frozen=True)
class Excerpt:
    """`head`, and then `size` bytes of a file from `start` on."""

    head: bytes
    path: Path
    start: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        yield self.head
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, self.size - done))


Entry = bytes | Path | Program | Excerpt | Symlink | None
"""A file's content, where to read it, a link, or None to delete the file."""


def write_layer(entries: Mapping[str, Entry], target: Path, root: str = TREE) -> None:
    """Writes a layer. The names in `entries` are relative to `root`, the image's folder for the source tree."""
    with replacing(target) as draft, draft.open("wb") as file:
        file.writelines(layer_chunks(entries, root))


def layer_chunks(entries: Mapping[str, Entry], root: str) -> Iterator[bytes]:
    """The bytes that `tarfile` would write, as a stream: weights are pushed without a second copy on disk."""
    files = {PurePosixPath(root.strip("/"), path): entry for path, entry in entries.items()}
    size = 0
    for chunk in _members(files):
        size += len(chunk)
        yield chunk
    end = 2 * tarfile.BLOCKSIZE
    yield bytes(end + -(size + end) % tarfile.RECORDSIZE)


def _members(files: Mapping[PurePosixPath, Entry]) -> Iterator[bytes]:
    for folder in sorted({folder for path in files for folder in path.parents[:-1]}):
        info = tarfile.TarInfo(str(folder))
        info.type, info.mode = tarfile.DIRTYPE, 0o755
        yield info.tobuf(tarfile.GNU_FORMAT, "utf-8")
    for path, entry in sorted(files.items()):
        info = tarfile.TarInfo(str(path if entry is not None else path.with_name(_WHITEOUT + path.name)))
        content: Iterable[bytes] = ()
        if isinstance(entry, Program):
            info.mode, entry = 0o755, entry.path
        if isinstance(entry, Symlink):
            info.type, info.linkname = tarfile.SYMTYPE, entry.target
        elif isinstance(entry, Path):
            info.size, content = entry.stat().st_size, file_chunks(entry)
        elif isinstance(entry, Excerpt):
            info.size, content = len(entry.head) + entry.size, entry.chunks()
        elif entry:
            info.size, content = len(entry), [entry]
        yield info.tobuf(tarfile.GNU_FORMAT, "utf-8")
        yield from content
        yield bytes(-info.size % tarfile.BLOCKSIZE)


def unpack_layer(layer: Path, root: Path) -> None:
    def keep(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
        path = root / (checked := tarfile.data_filter(member, target)).name
        if path.name.startswith(_WHITEOUT):
            path.with_name(path.name.removeprefix(_WHITEOUT)).unlink(missing_ok=True)
            return None
        return checked

    with tarfile.open(layer, encoding="utf-8") as tar:
        tar.extractall(root, filter=keep)
