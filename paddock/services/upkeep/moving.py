"""Copies a home that is one folder into PostgreSQL, S3 and a registry."""

import logging
from pathlib import Path

from paddock.adapters.images.folder_registry import FolderRegistry
from paddock.adapters.ledger import copying
from paddock.adapters.ledger.database import Ledger
from paddock.domain.errors import Refused
from paddock.services.platform import Platform
from paddock.services.tables.schema import warehouse_of

log = logging.getLogger("paddock")


def move_into(platform: Platform, folder: Path, names: list[str], ledger: Ledger) -> None:
    """The ledger goes last, in one transaction. So after a failure the platform is still new, and this can be repeated.

    `names` are the folder's files, and `ledger` is a copy of its ledger, which is migrated.
    """
    assert platform.bucket
    with platform.ledger.read() as db:
        _require_new(platform, copying.is_new(db))
    platform.bucket.check(writing=True)
    platform.registry.check()
    ledger.migrate()
    # The bucket has the folder's layout.
    stored = [name for name in names if name.startswith(("objects/", "warehouse/"))]
    log.info("Copying %d files to %s", len(stored), platform.bucket.url())
    for name in stored:
        platform.bucket.upload(name, folder / name)
    log.info("Pushing the images")
    FolderRegistry(folder / "registry").copy_to(platform.registry)
    with ledger.read() as source, platform.ledger.write() as target:
        _require_new(platform, copying.is_new(target))
        copying.copy_rows(source, target)
    warehouse_of(platform).refresh_catalog()


def _require_new(platform: Platform, is_new: bool) -> None:
    if not is_new:
        raise Refused(f"{platform.ledger.location} is in use, and nothing is ever overwritten. Name a new database.")
