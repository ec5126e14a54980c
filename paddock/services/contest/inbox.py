"""Submits the files dropped in the object store's inbox, at `[CAMPAIGN/[SUBMITTER/]]FILE`.

`FILE.commitment.json` signs the patch beside it, and must be there first. That is how a chain's watcher submits.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from paddock.adapters.inbox import Dropped
from paddock.domain.contest.records import Patch
from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.errors import Refused
from paddock.domain.text import printable
from paddock.services.contest.campaigns import choose_campaign
from paddock.services.contest.commitments import read_commitment
from paddock.services.contest.submissions import receive_file, submit
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

DEFAULT_SUBMITTER = "inbox"
_STILL_COPYING = (".part", ".tmp", ".crdownload", "~")
COMMITMENT = ".commitment.json"


def waiting_files(platform: Platform) -> list[list[Dropped]]:
    """Oldest first. Each patch is followed by its commitment, if it has one."""
    found = {file.name: file for file in platform.inbox.listing()}
    return [
        [file, found[name + COMMITMENT]] if name + COMMITMENT in found else [file]
        for name, file in sorted(found.items(), key=lambda entry: entry[1])
        if not name.endswith((*_STILL_COPYING, COMMITMENT))
        and not any(part.startswith(".") for part in name.split("/"))
    ]


def has_settled_files(platform: Platform) -> bool:
    return any(files[0].settled for files in waiting_files(platform))


def take_files(platform: Platform) -> tuple[list[Patch], dict[str, Patch], dict[str, str]]:
    """The new patches; by name, the files that were submitted before; and those that were set aside, with the cause."""
    taken, repeats, refused = [], {}, {}
    with platform.locks.held("inbox"):
        for files in (files for files in waiting_files(platform) if files[0].settled):
            try:
                patch, is_new = _submit(platform, files)
                if is_new:
                    taken.append(patch)
                else:
                    repeats[printable(files[0].name)] = patch
                if patch.size > MAX_PATCH_BYTES:
                    raise Refused(f"It is too large to be stored. See `paddock status {patch.id}`.")
            except Refused as refusal:
                name, place = printable(files[0].name), platform.inbox.set_aside(files, str(refusal))
                log.warning("Moved %s from the inbox to %s: %s", name, place, refusal)
                refused[name] = printable(f"{refusal} It was moved to {place}.")
            else:
                for file in files:
                    platform.inbox.remove(file)
    return taken, repeats, refused


def _submit(platform: Platform, files: Sequence[Dropped]) -> tuple[Patch, bool]:
    if len(folders := files[0].parts[:-1]) > 2:
        raise Refused("The inbox takes files at CAMPAIGN/SUBMITTER/FILE, CAMPAIGN/FILE or FILE.")
    with ExitStack() as held:
        path, *beside = (held.enter_context(platform.inbox.opened(file)) for file in files)
        commitment, received = next(map(read_commitment, beside), None), receive_file(path)
    campaign = choose_campaign(platform, folders[0] if folders else commitment.campaign if commitment else None)
    submitter = folders[1] if len(folders) == 2 else commitment.hotkey if commitment else DEFAULT_SUBMITTER
    return submit(platform, received, campaign.name, submitter, commitment)
