"""Layers: plain tar files with fixed order, owners and times. They are not compressed, as zlib's output varies."""

import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from resources.files import replacing

TREE = "opt/vllm"
"""Where the source tree lies in an image."""

_WHITEOUT = ".wh."


@dataclass(frozen=True)
class Symlink:
    target: str


Entry = bytes | Path | Symlink | None
"""A file's content, where to read it, a link, or None to delete the file."""


def write_layer(entries: Mapping[str, Entry], target: Path) -> None:
    """`entries` are named from the root of the source tree."""
    files = {PurePosixPath(TREE, path): entry for path, entry in entries.items()}
    folders = {folder for path in files for folder in path.parents[:-1]}
    with replacing(target) as draft, tarfile.open(draft, "w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
        for folder in sorted(folders):
            info = tarfile.TarInfo(str(folder))
            info.type, info.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(info)
        for path, entry in sorted(files.items()):
            info = tarfile.TarInfo(str(path if entry is not None else path.with_name(_WHITEOUT + path.name)))
            if isinstance(entry, Symlink):
                info.type, info.linkname = tarfile.SYMTYPE, entry.target
            data = entry.read_bytes() if isinstance(entry, Path) else entry if isinstance(entry, bytes) else b""
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def unpack_layer(layer: Path, root: Path) -> None:
    def keep(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
        path = root / (checked := tarfile.data_filter(member, target)).name
        if path.name.startswith(_WHITEOUT):
            path.with_name(path.name.removeprefix(_WHITEOUT)).unlink(missing_ok=True)
            return None
        return checked

    with tarfile.open(layer, encoding="utf-8") as tar:
        tar.extractall(root, filter=keep)
