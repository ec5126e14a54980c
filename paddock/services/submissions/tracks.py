"""Which track a submission is on, whose it is, and whether it has ended."""

from paddock.adapters.ledger import patches, rounds, submissions
from paddock.domain.listing import Listed, Page
from paddock.services.platform import Platform


def track_of(platform: Platform, submission_id: str) -> str | None:
    with platform.ledger.read() as db:
        return submissions.track_of(db, submission_id)


def track_and_owner(platform: Platform, submission_id: str) -> tuple[str, str]:
    with platform.ledger.read() as db:
        return submissions.track_and_owner(db, submission_id)


def submissions_of(platform: Platform, submitter: str, offset: int = 0, limit: int = 2**31) -> Page[Listed]:
    with platform.ledger.read() as db:
        return submissions.sent_by(db, submitter, offset, limit)


def why_ended(platform: Platform, name: str) -> str | None:
    """Why no step will make anything more for this patch, model or round. None while one may."""
    from paddock.adapters.ledger import models

    with platform.ledger.read() as db:
        if round_ := rounds.find(db, name):
            return f"{name} is over, and {round_.reason}" if round_.closed_at else None
        if track := submissions.track_of(db, name):
            found = patches.get(db, name) if track == "contest" else models.get(db, name)
            if found.status not in ("pending", "deployed"):
                return f"{name} is {found.status}. {found.reason or ''}".strip()
    return None
