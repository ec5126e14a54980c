"""A copy of the warehouse in another folder, with a catalog of its own."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from paddock.adapters.files import write_whole
from paddock.adapters.locks import FileLocks
from paddock.adapters.warehouse.catalog import Catalog
from paddock.domain.frozen import canonical, sha256

SYNCED = ".synced"
Listing = tuple[Sequence[str], Sequence[str]]
"""The names of the live files, and of the retired ones."""


def mirror(catalog: Catalog, listing: Callable[[], Listing], fetch: Callable[[str, Path], None]) -> int:
    """Brings the copy up to date, and returns the number of files that it fetched."""
    with FileLocks(catalog.folder).held(".sync"):
        live, retired = listing()
        lacking = [name for name in live if not (catalog.folder / name).exists()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: fetch(name, catalog.folder / name), lacking))
        mark, state = catalog.folder / SYNCED, sha256(canonical([catalog.stamp, live])).encode()
        if not (catalog.file.exists() and mark.exists() and mark.read_bytes() == state):
            catalog.write(live)
            write_whole(mark, state)
            _prune(catalog.folder, {*live, *retired})
        return len(lacking)


def _prune(folder: Path, listed: Collection[str]) -> None:
    """A retired file stays for the readers that have the last catalog open. A new one may not be listed yet."""
    for file in folder.glob("*/*/*.parquet"):
        with suppress(FileNotFoundError):
            if file.relative_to(folder).as_posix() not in listed and file.stat().st_mtime < time.time() - 600:
                file.unlink()
