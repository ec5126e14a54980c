"""Frees what nothing needs: objects, images, parts of the cache, and the drafts that killed processes left."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from paddock.adapters.building.releases import source_folder
from paddock.adapters.cache import discard, unused_parts
from paddock.adapters.clock import now
from paddock.adapters.files import file_sha256
from paddock.adapters.images.folder_registry import FolderRegistry
from paddock.adapters.ledger import campaigns, counters, open_battles, patches, rounds
from paddock.adapters.ledger.copying import texts
from paddock.adapters.locks import Taken
from paddock.adapters.objects import ObjectStore
from paddock.domain.errors import PlatformFault
from paddock.domain.frozen import Frozen
from paddock.services.arena.votes import free_copies
from paddock.services.platform import Platform
from paddock.services.upkeep.backups import GC_LOCK, free_drafts, is_one_folder, require_one_folder

log = logging.getLogger("paddock")

DAY_S = 24 * 3600
# An object is stored before the ledger names it. No step keeps one waiting for this long.
GRACE_S = DAY_S
IMAGE_DAYS, CACHE_DAYS = 7, 30
LAST_COLLECTED = "gc"
# A larger object holds weights, and hashing them all each day would keep the device busy.
_LARGEST_RECORD = 2**28
# It looks ahead, so that a hash is found whatever stands next to it.
_HASH = re.compile(rb"(?=([0-9a-f]{64}))")


def spent_images(db: sa.Connection, before: datetime) -> set[str]:
    """The images of patches that ended before this time, never led, and can never be seated again.

    A verdict names its image by digest, and `verify` does not read it. Materialising `engine_image` builds it again.
    """
    spent, wanted = set[str | None](), set[str | None]()
    seated = {seat.submission_id for each in rounds.open_rounds(db) for seat in rounds.seats_of_round(db, each.id)}
    for campaign in campaigns.every(db):
        protected = seated | {change.submission_id for change in campaigns.leader_history(db, campaign.name)}
        wanted |= {campaign.baseline_image, campaign.unpatched_image}
        for patch in patches.of_campaign(db, campaign.name):
            is_over = patch.status != "pending" and patch.updated_at < before and patch.id not in protected
            if is_over and patch.status == "scored":
                # One that beat the baseline is seated again if its rival withdraws.
                seat = rounds.latest_verdicts(db, [patch.id]).get(patch.id)
                score = seat and seat.verdict and seat.verdict.score
                is_over = not score or score.value <= campaign.manifest.scoring.margin
            (spent if is_over else wanted).add(patch.image_digest)
    return {digest for digest in spent - wanted if digest}


def needed_in_cache(platform: Platform) -> Iterator[Path]:
    """What may not be had again: the source on which `verify` repeats the gates, and all of an open campaign's."""
    with platform.ledger.read() as db:
        every, waiting = campaigns.every(db), {patch.campaign for patch in patches.pending(db)}
    for campaign in every:
        manifest = campaign.manifest
        yield source_folder(platform.home.cache, manifest.baseline)
        if campaign.closed_at is None or campaign.name in waiting:
            yield from platform.baseline(manifest).folders
            for model in filter(None, (manifest.model, manifest.draft)):
                folder = platform.hub.snapshot_folder(model.repo, model.revision)
                yield from folder.parent.glob(f"{folder.name}*")


class Freed(Frozen):
    """`size_bytes` counts a file in full, even if another name still links to it."""

    objects: int
    drafts: int
    size_bytes: int
    image_blobs: int = 0
    cache_parts: int = 0


def collect(platform: Platform, *, dry_run: bool = False, wait: bool = True) -> Freed:
    if not dry_run:
        forget_conversations(platform)
    require_one_folder(platform.home)
    root, before = platform.home.root, time.time() - GRACE_S
    with platform.locks.held(GC_LOCK, wait=wait):
        stored = {file.name: file for file in (platform.objects.root / "sha256").glob("*/[0-9a-f]*")}
        with platform.ledger.read() as db:
            named = {key for text in texts(db) for key in _hashes(text.encode())}
        unused = [stored[key] for key in stored.keys() - _reachable(platform, set(stored), named, before)]
        places = (root / name for name in ("objects/sha256", "registry", "warehouse"))
        drafts = [file for place in places for file in place.rglob(".*.draft")]
        blobs = _free_images(platform, named, dry_run)
        objects, left = (list(_delete(files, before, dry_run)) for files in (unused, drafts))
        left += [*free_drafts(platform.home, dry_run), *free_copies(platform, dry_run)]
        parts = list(_free_cache(platform, dry_run))
    size = sum([*objects, *left, *blobs, *parts])
    return Freed(
        objects=len(objects), drafts=len(left), image_blobs=len(blobs), cache_parts=len(parts), size_bytes=size
    )


def forget_conversations(platform: Platform) -> None:
    """Deletes the conversations of battles whose time for a vote is up."""
    with platform.ledger.write() as db:
        open_battles.forget_conversations(db, now())


def collect_daily(platform: Platform) -> None:
    """Collects if a day has passed since the last time, or since the first call. A failure stops no other work."""
    with platform.ledger.read() as db:
        last = counters.find(db, LAST_COLLECTED)
    if last and time.time() < last + DAY_S:
        return
    with platform.ledger.write() as db:
        counters.save(db, LAST_COLLECTED, int(time.time()))
    if not last:
        return
    try:
        with suppress(Taken):
            if is_one_folder(platform.home):
                log.info("Freed %.1f MB that nothing needed", collect(platform, wait=False).size_bytes / 1e6)
            else:
                list(_free_cache(platform, dry_run=False))
    except (PlatformFault, OSError) as error:
        log.warning("The daily clean-up failed: %s", error)


def _free_images(platform: Platform, named: set[str], dry_run: bool) -> list[int]:
    """An image stays if it has a tag or the ledger names it, unless it is spent and was not pushed again lately."""
    registry, before = FolderRegistry(platform.home.root / "registry"), now() - timedelta(days=IMAGE_DAYS)
    blobs = registry.blobs()
    with platform.ledger.read() as db:
        spent = spent_images(db, before)
    spent -= {digest for digest in spent & blobs.keys() if blobs[digest].stat().st_mtime >= before.timestamp()}
    kept = registry.parts_of((registry.tagged() | {f"sha256:{key}" for key in named} & blobs.keys()) - spent)
    if not dry_run:
        registry.untag(spent)
    return list(_delete([blobs[digest] for digest in blobs.keys() - kept], before.timestamp(), dry_run))


def _free_cache(platform: Platform, dry_run: bool) -> Iterator[int]:
    """Yields the size of each part."""
    before = time.time() - CACHE_DAYS * DAY_S
    for part in set(unused_parts(platform.home.cache, before)) - {*needed_in_cache(platform)}:
        yield sum(file.lstat().st_size for file in (part, *part.rglob("*")) if not file.is_dir())
        if not dry_run:
            discard(part, before)


def _reachable(platform: Platform, stored: set[str], named: set[str], before: float) -> set[str]:
    """Any hash counts as a reference: in the ledger, in a recent object, or in an object that those refer to."""
    if stored and not (stored & named):
        raise PlatformFault(f"{platform.ledger.location} names no object, as if it had been lost. None was deleted.")
    found = {key for key in stored if key in named or platform.objects.path(key).stat().st_mtime >= before}
    waiting = list(found)
    while waiting:
        new = (_referred_to(platform.objects, waiting.pop()) & stored) - found
        found |= new
        waiting += new
    return found


def _referred_to(objects: ObjectStore, key: str) -> set[str]:
    with (path := objects.path(key)).open("rb") as file:
        # Records are JSON objects. Weights can begin with a brace too, but not with a quote after it.
        is_record = file.read(2) == b'{"'
    if (is_record or path.stat().st_size <= _LARGEST_RECORD) and file_sha256(path) != key:
        raise PlatformFault(f"{path} is damaged, so what it refers to is not known. Restore it from a backup first.")
    return _hashes(path.read_bytes()) if is_record else set()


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
