"""Which track a submission is on."""

from resources.ledger import submissions
from services.platform import Platform


def track_of(platform: Platform, submission_id: str) -> str | None:
    with platform.ledger.read() as db:
        return submissions.track_of(db, submission_id)
