"""Campaigns, their rounds and leaderboards, and sending a patch."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile

from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.commitment import Commitment
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.contest.status import CampaignStatus, GateReport, RoundStatus, Submitted
from paddock.domain.listing import Page
from paddock.domain.portal import privacy
from paddock.domain.settings_file import validate
from paddock.services.contest import gates, reveals, standings, submissions
from paddock.services.contest.bundles import bundle_of
from paddock.services.contest.campaigns import choose_campaign, list_campaigns
from paddock.web.portal import Anyone, Part, Submitter, Visit
from paddock.web.refusals import Refusal
from paddock.web.schemas import SealedEntry

router = APIRouter(tags=["contest"])

Text = Annotated[str | None, Form(max_length=200)]
Settings = Annotated[str | None, Form(description="As in `NAME=1 --dtype float16`, where the campaign allows it.")]


@router.get("/campaigns")
def campaigns(visit: Anyone, part: Part) -> Page[CampaignStatus]:
    """Every campaign, oldest first."""
    found = list_campaigns(visit.platform)
    shown = (standings.campaign_status(visit.platform, each.name) for each in found[part.offset :][: part.limit])
    return Page(items=tuple(shown), total=len(found), **dict(part))


@router.get("/campaigns/{campaign}")
def campaign(visit: Anyone, campaign: str) -> CampaignStatus:
    """A campaign's rules, its next seed's commitment, and who led when."""
    return standings.campaign_status(visit.platform, campaign)


@router.get("/campaigns/{campaign}/leaderboard")
def contest_leaderboard(visit: Anyone, campaign: str, part: Part) -> Page[ContestRow]:
    """The leader, and then the rest by score."""
    page = standings.leaderboard_page(visit.platform, campaign, part.offset, part.limit)
    return page.but(items=tuple(privacy.row_as_seen_by(visit.caller, row) for row in page.items))


@router.get("/campaigns/{campaign}/rounds")
def rounds(visit: Anyone, campaign: str, part: Part) -> Page[RoundStatus]:
    """A campaign's rounds, newest first."""
    return standings.rounds_page(visit.platform, campaign, part.offset, part.limit)


@router.get("/rounds/{round_id}")
def round_(visit: Anyone, round_id: str) -> RoundStatus:
    """A round's seats and their scores."""
    return standings.round_status(visit.platform, round_id)


@router.get("/campaigns/{campaign}/kit")
def kit(visit: Submitter, campaign: str) -> CampaignBundle:
    """What it takes to check out the baseline, or to try a patch, on your own machine."""
    visit.count_heavy()
    return bundle_of(visit.platform, choose_campaign(visit.platform, campaign))


@router.post("/campaigns/{campaign}/checks")
def check_patch(visit: Submitter, campaign: str, patch: UploadFile | None = None, flags: Settings = None) -> GateReport:
    """Runs the gates on a patch, settings or both, and stores nothing."""
    chosen, received = choose_campaign(visit.platform, campaign), _receive(patch, flags)
    with visit.portal.checking(), visit.platform.device.shared():
        visit.count_heavy()
        return gates.check_patch(visit.platform, chosen, received, visit.caller.name)


@router.post("/campaigns/{campaign}/patches", status_code=201, responses={200: {"model": Submitted}})
def submit_patch(
    visit: Submitter,
    campaign: str,
    response: Response,
    patch: UploadFile | None = None,
    flags: Settings = None,
    submitter: Text = None,
    hotkey: Text = None,
    signature: Text = None,
    payment_tx: Text = None,
    commit_block: Annotated[int | None, Form()] = None,
) -> Submitted:
    """Enters a patch, settings or both. The same bytes again give the first submission back, with 200."""
    visit.count_heavy()
    chosen, received = choose_campaign(visit.platform, campaign), _receive(patch, flags)
    signed = {"hotkey": hotkey, "signature": signature, "payment_tx": payment_tx, "commit_block": commit_block}
    commitment, who = _commitment(visit, chosen, received.patch_hash, signed), visit.submitter(submitter)
    return _receipt(response, *submissions.submit(visit.platform, received, chosen.name, who, commitment))


@router.post("/campaigns/{campaign}/commitments", status_code=201, responses={200: {"model": Submitted}})
def commit_sealed(visit: Submitter, campaign: str, entry: SealedEntry, response: Response) -> Submitted:
    """Takes a place for a patch that is revealed later. The same hash again gives the first entry back, with 200."""
    visit.count_heavy()
    chosen, sealed_hash = choose_campaign(visit.platform, campaign), reveals.checked_hash(entry.sealed_hash)
    signed = entry.model_dump(include={"hotkey", "signature", "payment_tx", "commit_block"})
    commitment, who = _commitment(visit, chosen, sealed_hash, signed), visit.submitter(entry.submitter)
    made = reveals.commit_sealed(visit.platform, chosen.name, who, sealed_hash, url=entry.url, commitment=commitment)
    return _receipt(response, *made)


def _receipt(response: Response, patch: Patch, is_new: bool) -> Submitted:
    response.status_code = 201 if is_new else 200
    return submissions.receipt(patch, is_new)


def _commitment(visit: Visit, campaign: Campaign, digest: str, signed: Mapping[str, object]) -> Commitment | None:
    """`signed` holds a commitment's fields, which may all be None."""
    if not (given := {field: value for field, value in signed.items() if value is not None}):
        return None
    if "commit_block" in given and not visit.by_operator:
        raise Refusal(403, "commit_block", "It sets the order of seats, so only the operator's watcher gives it.")
    known = {"campaign": campaign.name, "baseline": campaign.baseline_image, "patch_hash": digest}
    return validate(Commitment, {**known, **given}, "The commitment")


def _receive(upload: UploadFile | None, flags: str | None) -> submissions.Received:
    # A browser sends a file with no name where none was chosen.
    if upload is None or not (upload.filename or upload.size):
        return submissions.with_settings(None, flags)
    received = submissions.receive(upload.file, upload.filename or "unnamed.patch")
    if received.data is None:
        raise Refusal(413, "patch", f"It is over the limit of {MAX_PATCH_BYTES / 1e6:g} MB.")
    if not received.data:
        raise Refusal(422, "patch", "It is empty. Give the file that `git diff` wrote.")
    return submissions.with_settings(received, flags)
