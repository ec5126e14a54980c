"""Files that appear whole or not at all, and files that people name."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from paddock.domain.errors import Refused


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write to. If the block succeeds, it is flushed to disk and renamed to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        yield draft
        _sync(draft)
        draft.replace(target)
        _sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(target: Path, data: bytes) -> None:
    with replacing(target) as draft:
        draft.write_bytes(data)


def touch(path: Path) -> None:
    """Notes that a file is in use, since `paddock gc` spares what was used lately. It creates none."""
    with suppress(OSError):
        os.utime(path)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        shutil.copyfile(source, target)


def place(source: Path, target: Path) -> None:
    """Gives a large file a second name, as a hard link if it can, so that the disk holds one copy."""
    with replacing(target) as draft:
        link_or_copy(source, draft)


def open_given(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from None


def read_given(path: Path, limit: int) -> bytes:
    with open_given(path) as file:
        # A pipe has no size, so it is the reading that is bounded.
        if os.fstat(file.fileno()).st_size > limit or len(data := file.read(limit + 1)) > limit:
            raise Refused(f"{path} is over the limit of {limit / 1e6:g} MB.")
    return data


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
