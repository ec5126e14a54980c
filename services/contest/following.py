"""What has happened since one last looked."""

from domain.plan import Work
from resources.ledger import claims, patches, publication, rounds
from services.platform import Platform


def is_settled(platform: Platform, patch_id: str) -> bool:
    """It has its verdict, its first round has named a leader, and the warehouse shows both."""
    with platform.ledger.read() as db:
        patch, seats = patches.get(db, patch_id), rounds.seats_of_patch(db, patch_id)
        undecided = patch.status == "scored" and rounds.get(db, seats[0].round_id).closed_at is None
        unpublished = publication.stale_tables(db) and Work("publish") not in claims.faults(db)
        return not (patch.status == "pending" or undecided or unpublished)


class Follower:
    """New stage events, of one patch or of all, and new faults of the platform."""

    def __init__(self, platform: Platform, patch_id: str | None = None) -> None:
        self._platform, self._patch_id = platform, patch_id
        self._faults: set[str] = set()
        with platform.ledger.read() as db:
            self._seen = patches.last_event_id(db)

    def news(self) -> list[str]:
        with self._platform.ledger.read() as db:
            events, self._seen = patches.events_after(db, self._seen), patches.last_event_id(db)
            faults = {f"{work} failed, and will be tried again: {f.error}" for work, f in claims.faults(db).items()}
        new_faults, self._faults = sorted(faults - self._faults), faults
        return [
            f"{event.submission_id}: {event.stage}" + (f" failed: {event.reason}" if event.reason else "")
            for event in events
            if self._patch_id in (None, event.submission_id)
        ] + new_faults
