"""What has happened since one last looked."""

from collections.abc import Iterator

import sqlalchemy as sa

from paddock.adapters.ledger import claims, models, rounds, submissions
from paddock.domain.events import StageEvent
from paddock.domain.scheduling.plan import Work, plan
from paddock.services.arena.votes import awaits_publishing
from paddock.services.contest.standings import patch_status
from paddock.services.platform import Platform
from paddock.services.scheduling.backlog import backlog


def is_settled(platform: Platform, submission_id: str) -> bool:
    """Whether a submission has its outcome, or is a model that waits for room, and the warehouse shows that."""
    with platform.ledger.read() as db:
        if awaits_publishing(db) and Work("publish") not in claims.faults(db):
            return False
        if model := models.find(db, submission_id):
            return model.status != "pending" or model.facts.waiting
    return patch_status(platform, submission_id).is_settled


class EventWatcher:
    """New stage events, of one submission or of all, and new faults of the platform."""

    def __init__(self, platform: Platform, submission_id: str | None = None) -> None:
        self._platform, self._submission_id = platform, submission_id
        self._faults: set[str] = set()
        with platform.ledger.read() as db:
            self._seen = submissions.last_event_id(db)

    def new_lines(self) -> list[str]:
        with self._platform.ledger.read() as db:
            events, self._seen = submissions.events_after(db, self._seen), submissions.last_event_id(db)
            faults = set(self._retried(db))
        new_faults, self._faults = sorted(faults - self._faults), faults
        return [_line(event) for event in events if self._submission_id in (None, event.submission_id)] + new_faults

    def _retried(self, db: sa.Connection) -> Iterator[str]:
        if not (faults := claims.faults(db)):
            return
        seats = rounds.seats_of_patch(db, self._submission_id or "")
        own = {self._submission_id, *(seat.round_id for seat in seats)}
        for work in plan(backlog(self._platform, db, alive=())):
            if work in faults and (self._submission_id is None or work.partition in own):
                yield f"{work} failed, and will be tried again: {faults[work].error}"


def _line(event: StageEvent) -> str:
    outcome = event.stage if event.passed or event.stage in ("failed", "cancelled") else f"{event.stage} failed"
    return f"{event.submission_id}: {outcome}" + (f". {event.reason}" if event.reason else "")
