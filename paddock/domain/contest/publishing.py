"""When a patch becomes public."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Patch
from paddock.domain.events import StageEvent


def public_at(manifest: Manifest, patch: Patch, events: Sequence[StageEvent]) -> datetime | None:
    """A set time after its first verdict from a seat. None for a patch that stays private.

    One that a gate rejected owns no fingerprint, so anyone could enter it. A copy would give its original away.
    """
    judged_at = next((event.at for event in events if event.stage == "scored"), None)
    if manifest.publication is None or judged_at is None or patch.copy_of:
        return None
    return judged_at + timedelta(hours=manifest.publication.after_hours)
