"""A submission of either track: its status, its private files, and changes to it."""

from fastapi import APIRouter, Response, UploadFile
from fastapi.responses import PlainTextResponse

from paddock.domain.arena.rows import ModelRecord
from paddock.domain.contest.status import PatchStatus, Verification
from paddock.domain.listing import Listed, Page
from paddock.domain.portal import privacy
from paddock.domain.portal.access import Change
from paddock.services.contest import private_files, reveals
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from paddock.services.submissions.changes import change_submission
from paddock.services.submissions.tracks import submissions_of, track_and_owner
from paddock.services.warehouse.arena_pages import published_record
from paddock.web.portal import Anyone, KeyHolder, OwnerOrPublic, Part, Submitter, Visit
from paddock.web.schemas import Changed, Me, Why

router = APIRouter(tags=["submissions"])


@router.get("/me")
def me(visit: KeyHolder) -> Me:
    """Whose key this is."""
    return Me(name=visit.caller.name, role=visit.caller.role)


@router.get("/me/submissions")
def own_submissions(visit: Submitter, part: Part) -> Page[Listed]:
    """Your own patches and models, newest first."""
    return submissions_of(visit.platform, visit.caller.name, part.offset, part.limit)


@router.get("/submissions/{submission_id}")
def status(visit: Anyone, submission_id: str) -> PatchStatus | ModelRecord:
    """Its stages and evidence. What could quote a patch or a log is shown to its owner alone."""
    if track_and_owner(visit.platform, submission_id)[0] == "arena":
        return privacy.model_as_seen_by(visit.caller, published_record(visit.platform, submission_id))
    return privacy.patch_as_seen_by(visit.caller, patch_status(visit.platform, submission_id))


@router.get(
    "/submissions/{submission_id}/log", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def log(visit: Submitter, submission_id: str) -> Response:
    """The logs of your own submission."""
    if visit.require_own(submission_id) == "contest":
        return PlainTextResponse(private_files.patch_log(visit.platform, submission_id, for_operator=visit.by_operator))
    lines = (
        line
        for event in published_record(visit.platform, submission_id).stages
        for line in (f"{event.at:%Y-%m-%d %H:%M:%S} {event.stage} {event.reason or ''}", event.evidence.get("log_tail"))
    )
    return PlainTextResponse("".join(f"{line.rstrip()}\n" for line in lines if line))


@router.get(
    "/submissions/{submission_id}/patch",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def patch(visit: OwnerOrPublic, submission_id: str) -> Response:
    """Your own patch, or one that has been published, as it was sent."""
    _require_own_or_public(visit, submission_id)
    data = private_files.patch_bytes(visit.platform, submission_id)
    saved_as = {"Content-Disposition": f'attachment; filename="{submission_id}.patch"'}
    return Response(data, media_type="application/octet-stream", headers=saved_as)


@router.get("/submissions/{submission_id}/verification")
def verification(visit: OwnerOrPublic, submission_id: str, seal: str | None = None) -> Verification:
    """Works the verdict on your own patch, or on a published one, out again from its stored evidence."""
    _require_own_or_public(visit, submission_id)
    with visit.portal.checking(), visit.platform.device.shared():
        visit.count_heavy()
        result = verify(visit.platform, submission_id, seal)
    # The server's folders are not a submitter's business.
    found = (each.but(found=each.found.replace(f"{visit.platform.home.root}/", "")) for each in result.findings)
    return result.but(findings=tuple(found))


@router.post("/submissions/{submission_id}/reveal")
def reveal(visit: Submitter, submission_id: str, file: UploadFile) -> Changed:
    """Reveals your own sealed entry. A file with another hash rejects it."""
    visit.require_own(submission_id)
    visit.count_heavy()
    return Changed.of(reveals.reveal(visit.platform, submission_id, file.file.read()))


@router.post("/submissions/{submission_id}/changes/{change}")
def change(visit: Submitter, submission_id: str, change: Change, why: Why | None = None) -> Changed:
    """Withdraws your own submission, enters it again, or moves your own model through its life cycle."""
    visit.require_own(submission_id)
    visit.count_heavy()
    reason = why.reason if why else None
    return Changed.of(change_submission(visit.platform, submission_id, change, reason, by_operator=visit.by_operator))


def _require_own_or_public(visit: Visit, submission_id: str) -> None:
    if not private_files.is_public(visit.platform, submission_id):
        visit.require("submitter").require_own(submission_id)
