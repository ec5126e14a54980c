"""Submits the files dropped in the object store's inbox, at `[CAMPAIGN/[SUBMITTER/]]FILE`.

`FILE.commitment.json` signs the patch beside it, and must be there first. That is how a chain's watcher submits.
"""

import logging
import os
import time
from pathlib import Path

from filelock import FileLock

from domain.contest.records import Patch
from domain.errors import Refused
from services.contest.campaigns import choose_campaign
from services.contest.commitments import read_commitment
from services.contest.submissions import receive_file, submit
from services.platform import Platform

log = logging.getLogger("paddock")

SETTLE_SECONDS = 2.0
DEFAULT_SUBMITTER = "inbox"
_STILL_COPYING = (".part", ".tmp", ".crdownload", "~")
COMMITMENT = ".commitment.json"


def waiting_files(platform: Platform) -> list[Path]:
    inbox = platform.objects.inbox
    return [
        path
        for path in inbox.rglob("*")
        if (path.is_symlink() or not path.is_dir())
        and not path.name.endswith((*_STILL_COPYING, COMMITMENT))
        and not any(part.startswith(".") for part in path.relative_to(inbox).parts)
    ]


def collect(platform: Platform) -> list[Patch]:
    """Takes each file that has stopped changing, oldest first. One that is refused is set aside with the cause."""
    taken = []
    with FileLock(platform.objects.root / ".inbox.lock"):
        # The time of the last change, which a sender cannot set back as it can the time of the last write.
        for changed, file in sorted((file.lstat().st_ctime, file) for file in waiting_files(platform)):
            if abs(time.time() - changed) < SETTLE_SECONDS:
                continue
            try:
                taken.append(_take(platform, file))
            except Refused as refusal:
                _set_aside(platform, file, str(refusal))
    return taken


def _take(platform: Platform, file: Path) -> Patch:
    folders = file.relative_to(platform.objects.inbox).parts[:-1]
    if any(each.is_symlink() or not each.is_file() for each in _with_commitment(file)) or len(folders) > 2:
        raise Refused("The inbox takes ordinary files, at CAMPAIGN/SUBMITTER/FILE, CAMPAIGN/FILE or FILE.")
    commitment = next(map(read_commitment, _with_commitment(file)[1:]), None)
    campaign = choose_campaign(platform, folders[0] if folders else commitment.campaign if commitment else None)
    submitter = folders[1] if len(folders) == 2 else commitment.hotkey if commitment else DEFAULT_SUBMITTER
    received = receive_file(file)
    patch, _ = submit(platform, received, campaign.name, submitter, commitment)
    if received.data is None:
        _set_aside(platform, file, f"It is too large to be stored. See `paddock status {patch.id}`.")
    else:
        for each in _with_commitment(file):
            each.unlink()
    return patch


def _with_commitment(file: Path) -> list[Path]:
    beside = file.with_name(file.name + COMMITMENT)
    return [file, beside] if os.path.lexists(beside) else [file]


def _set_aside(platform: Platform, file: Path, reason: str) -> None:
    folder = platform.objects.root / "inbox-refused" / str(time.time_ns())
    (folder / "file").mkdir(parents=True)
    (folder / "reason.txt").write_text(f"{file}: {reason}\n", errors="backslashreplace")
    for each in _with_commitment(file):
        each.rename(folder / "file" / each.name)
    log.warning("Moved %s from the inbox to %s: %s", file.name, folder, reason)
