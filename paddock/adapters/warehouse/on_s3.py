"""The warehouse on S3. Writers keep a listing beside its files, so a reader needs the bucket and no ledger."""

import json
import re
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from paddock.adapters.bucket import Bucket
from paddock.adapters.files import write_whole
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.publication import TableFile
from paddock.adapters.locking.locks import FileLocks, Locks
from paddock.adapters.warehouse.catalog import Catalog
from paddock.adapters.warehouse.store import Warehouse
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import canonical, sha256

PREFIX, FORMAT = "warehouse/", 1
LISTING = f"{PREFIX}listing.json"
_FILE = re.compile(r"\w+/[^/.][^/]*/[\w-]+\.parquet")


class BucketWarehouse(Warehouse):
    """A warehouse on S3. Its folder holds copies of the files that this machine has written or needed."""

    def __init__(self, catalog: Catalog, ledger: Ledger, locks: Locks, grace: timedelta, bucket: Bucket) -> None:
        super().__init__(catalog, ledger, locks, grace)
        self._bucket = bucket

    def at_hand(self, name: str) -> Path:
        if not (path := self.folder / name).exists():
            self._bucket.download(PREFIX + name, path)
        return path

    def keep(self, name: str) -> None:
        self._bucket.upload(PREFIX + name, self.folder / name)

    def _missing(self, files: Sequence[TableFile], under: str = "") -> Collection[TableFile]:
        stored = {found.name for found in self._bucket.listing(PREFIX + under)} if files else set()
        return [file for file in files if PREFIX + file.path not in stored]

    def _list_for_readers(self, files: Sequence[TableFile]) -> None:
        live = [file.path for file in files if file.retired_at is None]
        retired = [file.path for file in files if file.retired_at]
        self._bucket.put(LISTING, canonical({"format": FORMAT, "live": live, "retired": retired}))

    def _unlink(self, name: str) -> None:
        self._bucket.delete(PREFIX + name)
        super()._unlink(name)


def sync(bucket: Bucket, catalog: Catalog) -> int:
    """Brings the copy on this machine up to date, and returns the number of files that it fetched."""
    with FileLocks(catalog.folder).held(".sync"):
        live, retired = _listed(bucket)
        lacking = [name for name in live if not (catalog.folder / name).exists()]
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda name: bucket.download(PREFIX + name, catalog.folder / name), lacking)
            if gone := [name for name, is_there in zip(lacking, found, strict=True) if not is_there]:
                raise PlatformFault(f"{bucket.url(PREFIX + gone[0])} is gone. Try again after the next run.")
        mark, state = catalog.folder / ".synced", sha256(canonical([catalog.stamp, live])).encode()
        if not (catalog.file.exists() and mark.exists() and mark.read_bytes() == state):
            catalog.write(live)
            write_whole(mark, state)
            _prune(catalog.folder, {*live, *retired})
        return len(lacking)


def _listed(bucket: Bucket) -> tuple[list[str], list[str]]:
    if (data := bucket.get(LISTING)) is None:
        return [], []
    try:
        if (listing := json.loads(data))["format"] > FORMAT:
            raise Refused(
                f"{bucket.url(PREFIX)} has format {listing['format']}, from a newer Paddock. Upgrade Paddock."
            )
        if all(map(_FILE.fullmatch, listing["live"] + listing["retired"])):
            return listing["live"], listing["retired"]
    except (ValueError, KeyError, TypeError):
        pass
    raise PlatformFault(f"{bucket.url(LISTING)} is damaged. The next run that publishes writes it again.")


def _prune(folder: Path, listed: Collection[str]) -> None:
    """A retired file stays for the readers that have the last catalog open. A new one may not be listed yet."""
    for file in folder.glob("*/*/*.parquet"):
        with suppress(FileNotFoundError):
            if file.relative_to(folder).as_posix() not in listed and file.stat().st_mtime < time.time() - 600:
                file.unlink()
