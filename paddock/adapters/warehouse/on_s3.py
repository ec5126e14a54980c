"""The warehouse on S3. Writers keep a listing beside its files, so a reader needs the bucket and no ledger."""

import json
import re
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path

from paddock.adapters.bucket import Bucket
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.publication import TableFile
from paddock.adapters.locks import Locks
from paddock.adapters.warehouse.catalog import Catalog, Listing
from paddock.adapters.warehouse.store import Warehouse
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import canonical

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

    def _list_for_readers(self, live: Sequence[str], retired: Sequence[str]) -> None:
        self._bucket.put(LISTING, canonical({"format": FORMAT, "live": live, "retired": retired}))

    def _unlink(self, name: str) -> None:
        self._bucket.delete(PREFIX + name)
        super()._unlink(name)


def sync(bucket: Bucket, catalog: Catalog) -> int:
    """Brings the copy on this machine up to date, and returns the number of files that it fetched."""

    def fetch(name: str, target: Path) -> None:
        if not bucket.download(PREFIX + name, target):
            raise PlatformFault(f"{bucket.url(PREFIX + name)} is gone. Try again after the next run.")

    return catalog.mirror(lambda: _listed(bucket), fetch)


def _listed(bucket: Bucket) -> Listing:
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
