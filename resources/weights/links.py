"""One copy of a large file on the disk, under as many names as it needs."""

from pathlib import Path

from resources.files import link_or_copy, replacing
from resources.objects import ObjectStore


def place(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        link_or_copy(source, draft)


def adopt(source: Path, key: str, objects: ObjectStore) -> None:
    """`source` is the platform's own, is never written to again, and has just been found to match `key`."""
    target = objects.path(key)
    if not (target.exists() and (target.samefile(source) or objects.is_intact(key))):
        place(source, target)
