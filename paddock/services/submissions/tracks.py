"""Which track a submission is on, and whose it is."""

from paddock.adapters.ledger import submissions
from paddock.services.platform import Platform


def track_of(platform: Platform, submission_id: str) -> str | None:
    with platform.ledger.read() as db:
        return submissions.track_of(db, submission_id)


def track_and_owner(platform: Platform, submission_id: str) -> tuple[str, str]:
    with platform.ledger.read() as db:
        return submissions.track_and_owner(db, submission_id)
