"""The changes that a submitter can ask for, on either track."""

from domain.access import Change
from domain.arena.records import Model, ModelStatus
from domain.contest.records import Patch
from domain.text import printable
from services import work
from services.arena.life_cycle import request_status
from services.arena.submissions import resubmit
from services.contest.submissions import cancel
from services.platform import Platform
from services.tracks import track_of

_LEADS_TO: dict[str, tuple[ModelStatus, str]] = {
    "cancel": ("cancelled", "It was withdrawn."),
    "deactivate": ("inactive", "It was deactivated on request."),
    "redeploy": ("pending", "Its redeployment was requested."),
    "teardown": ("torndown", "It was torn down on request."),
}


def change_submission(
    platform: Platform, submission_id: str, wanted: Change, reason: str | None = None
) -> Patch | Model:
    """A patch can only be cancelled. To resubmit gives the new version."""
    if wanted == "resubmit":
        return resubmit(platform, submission_id)
    if wanted == "cancel" and track_of(platform, submission_id) != "arena":
        return cancel(platform, submission_id)
    status, usual = _LEADS_TO[wanted]
    model = request_status(platform, submission_id, status, printable(reason or usual))
    work.reap_if_idle(platform)
    return model
