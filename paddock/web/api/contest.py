"""Campaigns, their rounds and leaderboards, and sending a patch."""

from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile

from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.status import CampaignStatus, GateReport, RoundStatus, Submitted
from paddock.domain.listing import Page
from paddock.services.contest import standings
from paddock.services.contest.bundles import bundle_of
from paddock.services.contest.campaigns import choose_campaign, list_campaigns
from paddock.web import actions
from paddock.web.portal import Anyone, Here, Part, Submitter
from paddock.web.schemas import SealedEntry

router = APIRouter(tags=["contest"])

Text = Annotated[str | None, Form(max_length=200)]
Settings = Annotated[str | None, Form(description="As in `NAME=1 --dtype float16`, where the campaign allows it.")]


@router.get("/campaigns")
def campaigns(portal: Here, part: Part) -> Page[CampaignStatus]:
    """Every campaign, oldest first."""
    found = list_campaigns(portal.platform)
    shown = (standings.campaign_status(portal.platform, each.name) for each in found[part.offset :][: part.limit])
    return Page(items=tuple(shown), total=len(found), **dict(part))


@router.get("/campaigns/{campaign}")
def campaign(portal: Here, campaign: str) -> CampaignStatus:
    """A campaign's rules, its next seed's commitment, and who led when."""
    return standings.campaign_status(portal.platform, campaign)


@router.get("/campaigns/{campaign}/leaderboard")
def contest_leaderboard(portal: Here, caller: Anyone, campaign: str, part: Part) -> Page[ContestRow]:
    """The leader, and then the rest by score."""
    return actions.contest_leaderboard(portal, caller, campaign, part)


@router.get("/campaigns/{campaign}/rounds")
def rounds(portal: Here, campaign: str, part: Part) -> Page[RoundStatus]:
    """A campaign's rounds, newest first."""
    return standings.rounds_page(portal.platform, campaign, part.offset, part.limit)


@router.get("/rounds/{round_id}")
def round_(portal: Here, round_id: str) -> RoundStatus:
    """A round's seats and their scores."""
    return standings.round_status(portal.platform, round_id)


@router.get("/campaigns/{campaign}/kit")
def kit(portal: Here, caller: Submitter, campaign: str) -> CampaignBundle:
    """What it takes to check out the baseline, or to try a patch, on your own machine."""
    portal.count_heavy(caller)
    return bundle_of(portal.platform, choose_campaign(portal.platform, campaign))


@router.post("/campaigns/{campaign}/checks")
def check_patch(
    portal: Here, caller: Submitter, campaign: str, patch: UploadFile | None = None, flags: Settings = None
) -> GateReport:
    """Runs the gates on a patch, settings or both, and stores nothing."""
    return actions.check(portal, caller, campaign, patch, flags)


@router.post("/campaigns/{campaign}/patches", status_code=201, responses={200: {"model": Submitted}})
def submit_patch(
    portal: Here,
    caller: Submitter,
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
    signed = {"hotkey": hotkey, "signature": signature, "payment_tx": payment_tx, "commit_block": commit_block}
    receipt = actions.submit_patch(portal, caller, campaign, patch, signed, submitter, flags)
    response.status_code = 201 if receipt.new else 200
    return receipt


@router.post("/campaigns/{campaign}/commitments", status_code=201, responses={200: {"model": Submitted}})
def commit_sealed(portal: Here, caller: Submitter, campaign: str, entry: SealedEntry, response: Response) -> Submitted:
    """Takes a place for a patch that is revealed later. The same hash again gives the first entry back, with 200."""
    receipt = actions.commit_sealed(portal, caller, campaign, entry)
    response.status_code = 201 if receipt.new else 200
    return receipt
