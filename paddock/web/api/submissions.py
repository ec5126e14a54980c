"""A submission of either track: its status, its private files, and changes to it."""

from fastapi import APIRouter, Response, UploadFile

from paddock.domain.arena.rows import ModelRecord
from paddock.domain.contest.status import PatchStatus, Verification
from paddock.domain.listing import Listed, Page
from paddock.domain.portal.access import Change
from paddock.services.submissions.tracks import submissions_of
from paddock.web import actions
from paddock.web.portal import Anyone, Here, KeyHolder, OwnerOrPublic, Part, Submitter
from paddock.web.schemas import Changed, Me, Why

router = APIRouter(tags=["submissions"])


@router.get("/me")
def me(caller: KeyHolder) -> Me:
    """Whose key this is."""
    return Me(name=caller.name, role=caller.role)


@router.get("/me/submissions")
def own_submissions(portal: Here, caller: Submitter, part: Part) -> Page[Listed]:
    """Your own patches and models, newest first."""
    return submissions_of(portal.platform, caller.name, part.offset, part.limit)


@router.get("/submissions/{submission_id}")
def status(portal: Here, caller: Anyone, submission_id: str) -> PatchStatus | ModelRecord:
    """Its stages and evidence. What could quote a patch or a log is shown to its owner alone."""
    return actions.status(portal, caller, submission_id)


@router.get(
    "/submissions/{submission_id}/log", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def log(portal: Here, caller: Submitter, submission_id: str) -> Response:
    """The logs of your own submission."""
    return actions.log(portal, caller, submission_id)


@router.get(
    "/submissions/{submission_id}/patch",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def patch(portal: Here, caller: OwnerOrPublic, submission_id: str) -> Response:
    """Your own patch, or one that has been published, as it was sent."""
    return actions.patch_file(portal, caller, submission_id)


@router.get("/submissions/{submission_id}/verification")
def verification(portal: Here, caller: OwnerOrPublic, submission_id: str, seal: str | None = None) -> Verification:
    """Works the verdict on your own patch, or on a published one, out again from its stored evidence."""
    return actions.verification(portal, caller, submission_id, seal)


@router.post("/submissions/{submission_id}/reveal")
def reveal(portal: Here, caller: Submitter, submission_id: str, file: UploadFile) -> Changed:
    """Reveals your own sealed entry. A file with another hash rejects it."""
    return actions.reveal(portal, caller, submission_id, file)


@router.post("/submissions/{submission_id}/changes/{change}")
def change(portal: Here, caller: Submitter, submission_id: str, change: Change, why: Why | None = None) -> Changed:
    """Withdraws your own submission, enters it again, or moves your own model through its life cycle."""
    return actions.change(portal, caller, submission_id, change, why.reason if why else None)
