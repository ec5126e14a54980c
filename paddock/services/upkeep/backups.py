"""Copies a home that may be in use, and makes a new home from such a copy, in a folder or on shared stores."""

import fcntl
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.files import file_sha256, write_whole
from paddock.adapters.home import Home
from paddock.adapters.images.folder_registry import FolderRegistry
from paddock.adapters.ledger import copying
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.locks import FileLocks
from paddock.domain.errors import NotFound, PlatformFault, Refused
from paddock.domain.frozen import Frozen
from paddock.services.platform import Platform
from paddock.services.tables.schema import warehouse_of
from paddock.services.warehouse.query import ensure_catalog

log = logging.getLogger("paddock")
FORMAT, CONTENTS, LEDGER = 1, "backup.json", "ledger.sqlite"
GC_LOCK = "gc"
_DRAFTS, _NOTES = ".paddock-*.draft", "backups-under-way"
# The inbox goes before the ledger, so that a file which is taken meanwhile is in one of them. The rest goes after it,
# since a file is stored before the ledger names it. For the same reason the registry's index precedes its blobs.
_BEFORE = ("objects/inbox",)
_REGISTRY = ("registry/index.json", "registry/oci-layout", "registry/blobs")
_AFTER = ("warehouse", "objects/inbox-refused", "objects/sha256", *_REGISTRY)


class Backup(Frozen):
    """`files` has the SHA-256 of each, by its path in the home."""

    format: int
    made_at: datetime
    size_bytes: int
    files: dict[str, str]


def back_up(home: Home, folder: Path) -> Backup:
    """The home may be read-only, and is not migrated."""
    require_one_folder(home)
    if not ((root := home.root) / LEDGER).exists():
        raise NotFound(f"There is no Paddock home at {root}. Set PADDOCK_HOME.")
    if folder.resolve().is_relative_to(root):
        raise Refused(f"{folder} is inside the home. Give a folder outside {root}.")
    with ExitStack() as after, _new_folder(folder) as draft:
        if os.access(root, os.W_OK):
            home.make_private()
            after.enter_context(FileLocks(root / "locks").held(GC_LOCK, shared=True))
            after.enter_context(_noted(root, draft))
        files = _copy(root, _BEFORE, draft)
        made_at = now()
        copying.snapshot(root / LEDGER, draft / LEDGER)
        files |= {LEDGER: file_sha256(draft / LEDGER), **_copy(root, _AFTER, draft)}
        if (settings := home.settings_file).exists():
            files["paddock.toml"] = _copy_file(settings, draft / "paddock.toml")
        size = sum((draft / name).stat().st_size for name in files)
        backup = Backup(format=FORMAT, made_at=made_at, size_bytes=size, files=files)
        write_whole(draft / CONTENTS, backup.canonical())
    return backup


def damaged_in(backup: Backup) -> list[str]:
    """Files that are named by a hash which they no longer had when they were copied."""
    by_hash = ("objects/sha256/", "registry/blobs/")
    return [name for name, found in backup.files.items() if name.startswith(by_hash) and not name.endswith(found)]


def restore(folder: Path, home: Home) -> Backup:
    """Makes a new home of a backup: a folder, or the shared stores that the home's settings name."""
    if home.settings().ledger:
        return _restore_to_shared_stores(folder, home)
    require_one_folder(home)
    backup = _read(folder)
    with _new_folder(home.root) as draft:
        _require_whole(folder, backup, lambda name: _copy_file(folder / name, draft / name))
    ensure_catalog(Platform(home))
    return backup


def _restore_to_shared_stores(folder: Path, home: Home) -> Backup:
    """The ledger goes last, in one transaction. So after a failure the stores are still new, and it can be repeated."""
    backup = _read(folder)
    _require_whole(folder, backup, lambda name: file_sha256(folder / name))
    platform = Platform(home)
    assert platform.bucket
    with platform.ledger.read() as db:
        _require_new(platform, db)
    platform.bucket.check(writing=True)
    platform.registry.check()
    with tempfile.TemporaryDirectory(prefix="paddock-restore-") as scratch:
        ledger = Ledger(shutil.copyfile(folder / LEDGER, Path(scratch, LEDGER)))
        ledger.migrate()
        # The bucket has the folder's layout.
        stored = [name for name in backup.files if name.startswith(("objects/", "warehouse/"))]
        log.info("Copying %d files to %s", len(stored), platform.bucket.url())
        for name in stored:
            platform.bucket.upload(name, folder / name)
        log.info("Pushing the images")
        FolderRegistry(folder / "registry").copy_to(platform.registry)
        with ledger.read() as source, platform.ledger.write() as target:
            _require_new(platform, target)
            copying.copy_rows(source, target)
    warehouse_of(platform).refresh_catalog()
    return backup


def _require_new(platform: Platform, db: sa.Connection) -> None:
    if not copying.is_new(db):
        raise Refused(f"{platform.ledger.location} is in use, and nothing is ever overwritten. Name a new database.")


def _require_whole(folder: Path, backup: Backup, hash_of: Callable[[str], str]) -> None:
    for name, wanted in backup.files.items():
        if not (folder / name).is_file() or hash_of(name) != wanted:
            raise Refused(f"{folder / name} is missing or damaged, so nothing was restored.")


def is_one_folder(home: Home) -> bool:
    return not ((settings := home.settings()).s3 or settings.registry)


def require_one_folder(home: Home) -> None:
    if not is_one_folder(home):
        raise Refused(
            f"{home.settings_file} names shared stores, and this command is for a home that is one folder. "
            "See Backups in docs/operating.md."
        )


def _read(folder: Path) -> Backup:
    if not (file := folder / CONTENTS).is_file():
        raise Refused(f"{folder} is not a backup: it has no {CONTENTS}.")
    try:
        if (values := json.loads(file.read_bytes()))["format"] > FORMAT:
            raise Refused(f"{folder} has format {values['format']}, from a newer Paddock. Upgrade Paddock.")
        backup = Backup.model_validate(values)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Refused(f"{file} is damaged, so nothing was restored.") from None
    if LEDGER not in backup.files or any(p.is_absolute() or ".." in p.parts for p in map(PurePosixPath, backup.files)):
        raise Refused(f"{file} does not list the files of a home, so nothing was restored.")
    return backup


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """It appears whole, and only its owner can read it, since a ledger holds the seeds of rounds to come."""
    if (folder := folder.resolve()).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} is not empty, and nothing is ever overwritten. Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    for left in filter(_is_abandoned, folder.parent.glob(_DRAFTS)):
        shutil.rmtree(left, ignore_errors=True)
    prefix, suffix = _DRAFTS.split("*")
    lock = os.open(draft := Path(tempfile.mkdtemp(suffix, prefix, folder.parent)), os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield draft
        os.sync()
        try:
            draft.rename(folder)
        except OSError as error:
            raise PlatformFault(f"{folder} cannot be replaced: {error.strerror}. Name a new folder in it.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        os.close(lock)


@contextmanager
def _noted(root: Path, draft: Path) -> Iterator[None]:
    """A draft lies outside the home, so `gc` finds that of a killed backup by a link."""
    (root / _NOTES).mkdir(exist_ok=True)
    (link := root / _NOTES / draft.name).symlink_to(draft)
    try:
        yield
    finally:
        link.unlink()


def free_drafts(home: Home, dry_run: bool) -> Iterator[int]:
    """Deletes what killed backups left, and yields their sizes. The caller holds `GC_LOCK`."""
    for link in (home.root / _NOTES).glob(_DRAFTS):
        if (draft := link.readlink()).name == link.name and _is_abandoned(draft):
            yield sum(file.stat().st_size for file in _files(draft, follow_links=False))
            if not dry_run:
                shutil.rmtree(draft)
        if not dry_run:
            link.unlink()


def _is_abandoned(draft: Path) -> bool:
    """Its maker locks a draft before filling it. Where folders cannot be locked, none counts as abandoned."""
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, lock := os.open(draft, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return any(draft.iterdir())
    return False


def _copy(root: Path, places: tuple[str, ...], target: Path) -> dict[str, str]:
    copied = {}
    for place in places:
        # Anyone may drop a link in the inbox, to any file.
        for file in _files(root / place, follow_links="inbox" not in place):
            name = file.relative_to(root).as_posix()
            # One that has gone was an inbox's file or a replaced table's, and the ledger has what it held.
            with suppress(FileNotFoundError):
                copied[name] = _copy_file(file, target / name)
    return copied


def _files(place: Path, follow_links: bool) -> Iterator[Path]:
    """A folder that cannot be read is an error."""
    if place.is_file() and place.suffix != ".draft":
        yield place
    elif place.is_dir():
        for each in place.iterdir():
            if follow_links or not each.is_symlink():
                yield from _files(each, follow_links)


def _copy_file(source: Path, target: Path) -> str:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return file_sha256(target)
