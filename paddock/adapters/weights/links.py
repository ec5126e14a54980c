"""One copy of a large file on the disk, under as many names as it needs."""

from pathlib import Path

from paddock.adapters.files import link_or_copy, replacing


def place(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        link_or_copy(source, draft)
