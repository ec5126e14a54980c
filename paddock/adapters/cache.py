"""Slow steps that are done once, whichever process or home asks first, and again if their result is damaged."""

import logging
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from paddock.adapters.files import file_sha256, touch, write_whole
from paddock.adapters.processes import this_boot

log = logging.getLogger("paddock")

# What can be deleted alone, and is then made or fetched again.
_PARTS = ("sources/*", "runtimes/*", "baselines/*", "models/*/*", "weights/*/*", "blobs/*/*", "answered/*")


class Entry(NamedTuple):
    size: int
    modified_ns: int
    sha256: str


class Inventory(BaseModel):
    """A result's files, named from its parent folder. `boot` is the boot in which they were last read."""

    boot: str
    files: dict[str, Entry]

    @classmethod
    def of(cls, result: Path, hashes: Mapping[str, str] | None = None) -> "Inventory":
        """A file whose path within `result` is in `hashes` is not read."""
        files = {}
        for file in _files_of(result):
            found, known = file.stat(), (hashes or {}).get(str(file.relative_to(result)))
            files[str(file.relative_to(result.parent))] = Entry(
                found.st_size, found.st_mtime_ns, known or file_sha256(file)
            )
        return cls(boot=this_boot(), files=files)

    def check(self, result: Path) -> tuple[list[Path], "Inventory"]:
        """The files that are missing or changed, and the inventory to keep if there are none.

        Size and time vouch for a file, but not across a boot: a power cut can keep both and lose the content.
        """
        damaged, files, boot, parent = [], dict(self.files), this_boot(), str(result.parent)
        for name, entry in self.files.items():
            try:
                found = os.stat(f"{parent}/{name}")  # noqa: PTH116 (a Path for each would double the time)
            except (FileNotFoundError, NotADirectoryError):
                damaged.append(result.parent / name)
                continue
            if (found.st_size, found.st_mtime_ns, boot) != (entry.size, entry.modified_ns, self.boot):
                files[name] = entry._replace(modified_ns=found.st_mtime_ns)
                if file_sha256(result.parent / name) != entry.sha256:
                    damaged.append(result.parent / name)
        return damaged, Inventory.model_construct(boot=boot, files=files)


def _files_of(result: Path) -> Iterator[Path]:
    """A result's files, without the locks and notes of nested steps and of the hub's client."""
    for file in [result] if result.is_file() else result.rglob("*"):
        is_note = file.name.startswith(".") and file.suffix in (".done", ".lock", ".draft")
        if not is_note and file.is_file() and ".cache" not in file.parts[len(result.parts) :]:
            yield file


def is_done(result: Path) -> bool:
    return result.exists() and _beside(result, "done").exists()


def is_sound(result: Path) -> bool:
    """Whether the result is finished, and all its files are as they were made."""
    return _damage(result) == []


def hashes_of(folder: Path) -> dict[str, str]:
    """The hash of each file of a folder that `once` has just given, by its path there."""
    files = Inventory.model_validate_json(_beside(folder, "done").read_bytes()).files
    return {name.partition("/")[2]: entry.sha256 for name, entry in files.items()}


def forget(result: Path) -> None:
    _beside(result, "done").unlink(missing_ok=True)


def once(
    result: Path, make: Callable[[], object], *, checked: bool = True, hashes: Mapping[str, str] | None = None
) -> Path:
    """Calls `make` unless it has finished before. After an interruption it is called again, on what it left.

    A result that later steps change cannot be `checked`. `hashes` are those that `make` checks itself, by path.
    """
    is_finished = is_sound if checked else is_done
    if is_finished(result):
        touch(_beside(result, "done"))
        return result
    result.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_beside(result, "lock"))
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for another process to finish %s", result)
        held = lock.acquire()
    with held:
        if not is_finished(result):
            if checked:
                _clear_damage(result)
            forget(result)
            make()
            inventory = Inventory.of(result, hashes).model_dump_json().encode() if checked else b""
            write_whole(_beside(result, "done"), inventory)
    return result


def unused_parts(cache: Path, before: float) -> list[Path]:
    """The parts of the cache that no home has used since this time, and that no running engine was given."""
    # An earlier Paddock noted no use, so the time counts from this file at the earliest.
    if not (first_look := cache / ".first-collected").exists():
        write_whole(first_look, b"")
    if first_look.stat().st_mtime >= before:
        return []
    running = " ".join(" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    parts = (part for pattern in _PARTS for part in cache.glob(pattern) if not part.name.startswith("."))
    return [part for part in parts if _last_use(part) < before and str(part) not in running]


def discard(part: Path, before: float) -> None:
    """Deletes a part, unless it has been used meanwhile. It is moved aside first, so that nobody finds half of it."""
    aside = part.with_name(f"discarded-{secrets.token_hex(8)}")
    with suppress(Timeout), FileLock(_beside(part, "lock"), timeout=0):
        if _last_use(part) < before:
            forget(part)
            # What an interruption leaves aside is itself an unused part.
            part.rename(aside)
            (shutil.rmtree if aside.is_dir() else Path.unlink)(aside)


def _last_use(part: Path) -> float:
    files = (part, _beside(part, "done"), *part.glob(".*.done"))
    return max((file.stat().st_mtime for file in files if file.exists()), default=math.inf)


def _damage(result: Path) -> list[Path] | None:
    """The result's damaged files, or None if it is unfinished or its inventory cannot be read."""
    marker = _beside(result, "done")
    try:
        kept = Inventory.model_validate_json(data) if (data := marker.read_bytes()) else None
    except (FileNotFoundError, ValidationError):
        return None
    if not result.exists():
        return None
    # A marker may be empty, in an older cache.
    damaged, current = kept.check(result) if kept else ([], Inventory.of(result))
    if not damaged and current != kept:
        with suppress(OSError):
            write_whole(marker, current.model_dump_json().encode())
    return damaged


def _clear_damage(result: Path) -> None:
    if damaged := _damage(result):
        log.warning("%s is missing or damaged, so that part of the cache is made again", damaged[0])
        for file in [*result.rglob(".*.done"), *filter(Path.is_file, damaged)]:
            file.unlink()


def _beside(result: Path, suffix: str) -> Path:
    return result.with_name(f".{result.name}.{suffix}")
