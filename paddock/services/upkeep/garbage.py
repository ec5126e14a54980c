"""Frees the objects that nothing refers to, and the drafts that killed processes left."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from paddock.adapters.files import file_sha256
from paddock.adapters.ledger.copying import texts
from paddock.adapters.objects import ObjectStore
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import Frozen
from paddock.services.platform import Platform
from paddock.services.upkeep.backups import GC_LOCK, require_one_folder

# An object is stored before the ledger names it. No step keeps one waiting for this long.
GRACE_S = 24 * 3600
# It looks ahead, so that a hash is found whatever stands next to it.
_HASH = re.compile(rb"(?=([0-9a-f]{64}))")


class Freed(Frozen):
    objects: int
    drafts: int
    size_bytes: int


def collect(platform: Platform, *, dry_run: bool = False) -> Freed:
    require_one_folder(platform.home)
    root, before = platform.home.root, time.time() - GRACE_S
    with platform.locks.held(GC_LOCK):
        stored = {file.name: file for file in (platform.objects.root / "sha256").glob("*/[0-9a-f]*")}
        unused = [stored[key] for key in stored.keys() - _reachable(platform, set(stored), before)]
        places = (root / name for name in ("objects/sha256", "registry", "warehouse"))
        drafts = [file for place in places for file in place.rglob(".*.draft")]
        objects, left = (list(_delete(files, before, dry_run)) for files in (unused, drafts))
    return Freed(objects=len(objects), drafts=len(left), size_bytes=sum(objects) + sum(left))


def _reachable(platform: Platform, stored: set[str], before: float) -> set[str]:
    """Any hash counts as a reference: in the ledger, in a recent object, or in an object that those refer to."""
    with platform.ledger.read() as db:
        found = {key for text in texts(db) for key in _hashes(text.encode()) if key in stored}
    if stored and not found:
        raise PlatformFault(f"{platform.ledger.location} names no object, as if it had been lost. None was deleted.")
    found |= {key for key in stored if platform.objects.path(key).stat().st_mtime >= before}
    waiting = list(found)
    while waiting:
        new = (_referred_to(platform.objects, waiting.pop()) & stored) - found
        found |= new
        waiting += new
    return found


def _referred_to(objects: ObjectStore, key: str) -> set[str]:
    if file_sha256(path := objects.path(key)) != key:
        raise PlatformFault(f"{path} is damaged, so what it refers to is not known. Restore it from a backup first.")
    with path.open("rb") as file:
        # Records are JSON objects. Weights can begin with a brace too, but not with a quote after it.
        return _hashes(file.read()) if file.read(2) == b'{"' else set()


def _hashes(data: bytes) -> set[str]:
    return {each.decode() for each in _HASH.findall(data)}


def _delete(files: list[Path], before: float, dry_run: bool) -> Iterator[int]:
    """Yields their sizes. A writer touches an object that it finds stored, so each is looked at again once moved."""
    for file in files:
        with suppress(FileNotFoundError):
            if (about := file.stat()).st_mtime >= before:
                continue
            if not dry_run:
                if (moved := file.rename(file.with_name(f".{file.name}.draft"))).stat().st_mtime >= before:
                    moved.replace(file)
                    continue
                moved.unlink()
            yield about.st_size
