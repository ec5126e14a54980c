"""A campaign, a round, and the form for a patch."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Response, UploadFile

from paddock.adapters.own_wheel import wheel_name
from paddock.domain.contest.commitment import message
from paddock.domain.contest.sealing import hash_header
from paddock.domain.contest.status import RoundStatus, Submitted
from paddock.domain.errors import PaddockError
from paddock.domain.overrides import Overrides
from paddock.domain.settings_file import validate
from paddock.judge.audit.probes import PROBES
from paddock.judge.verdict import gain_name
from paddock.services.contest.chain import latest_refusals
from paddock.services.contest.standings import campaign_status, newest_page, ranked_page, round_status, rounds_page
from paddock.services.contest.submissions import attempts_left
from paddock.web.api import contest as api
from paddock.web.pages.charts import Axis, Chart, Point
from paddock.web.pages.rendering import go_to, page
from paddock.web.portal import Anyone, Offset, Submitter, Visit
from paddock.web.schemas import SealedEntry

router = APIRouter()

ROUNDS_SHOWN, RANKS_SHOWN, ENTRIES_SHOWN = 10, 10, 20
Text = Annotated[str, Form()]


def _filled(**fields: str) -> dict[str, Any]:
    return {name: value.strip() for name, value in fields.items() if value}


async def _signed(hotkey: Text = "", signature: Text = "", payment_tx: Text = "") -> dict[str, Any]:
    return _filled(hotkey=hotkey, signature=signature, payment_tx=payment_tx)


Signed = Annotated[dict[str, Any], Depends(_signed)]


@router.get("/campaigns/{campaign}")
def campaign(visit: Anyone, campaign: str, offset: Offset = 0, older: Offset = 0, earlier: Offset = 0) -> Response:
    board = ranked_page(visit.platform, campaign, offset, RANKS_SHOWN)
    rounds = rounds_page(visit.platform, campaign, older, ROUNDS_SHOWN)
    return page(
        visit,
        "campaign",
        campaign=(status := campaign_status(visit.platform, campaign)),
        wheel=wheel_name(),
        audited=[probe.title for probe in PROBES.values()],
        flags=str(Overrides().over(status.manifest.engine)),
        chain=visit.platform.home.settings().chain if status.manifest.chain else None,
        refused=latest_refusals(visit.platform) if status.manifest.chain else [],
        board=board,
        axis=Axis.over([0, *(end for row in board.items for end in (row.score_low, row.score_high))]),
        first=ranked_page(visit.platform, campaign, 0, 1).items,
        entries=newest_page(visit.platform, campaign, earlier, ENTRIES_SHOWN),
        left=_left(visit, campaign),
        rounds=rounds,
        leads=_leader_over_time(rounds.items, status.manifest.scoring.rule),
    )


@router.get("/rounds/{round_id}")
def round_(visit: Anyone, round_id: str) -> Response:
    held = round_status(visit.platform, round_id)
    ends = (end for seat in held.seats if seat.score for end in (seat.score.low, seat.score.high))
    campaign = campaign_status(visit.platform, held.campaign)
    return page(visit, "round", round=held, campaign=campaign, axis=Axis.over([0, *ends]))


@router.get("/campaigns/{campaign}/submit")
def patch_form(visit: Submitter, campaign: str) -> Response:
    return _form(visit, campaign, {})


@router.post("/campaigns/{campaign}/submit")
def submit_patch(
    visit: Submitter,
    campaign: str,
    signed: Signed,
    patch: UploadFile | None = None,
    flags: Text = "",
    only_check: Text = "",
) -> Response:
    typed = signed | ({"flags": flags} if flags else {})
    try:
        if only_check:
            return _form(visit, campaign, typed, report=api.check_patch(visit, campaign, patch, flags))
        return _entered(api.submit_patch(visit, campaign, Response(), patch, flags, **signed))
    except PaddockError as error:
        return _form(visit, campaign, typed, error)


@router.get("/campaigns/{campaign}/commit")
def commit_form(visit: Submitter, campaign: str) -> Response:
    return _commit_form(visit, campaign, {})


@router.post("/campaigns/{campaign}/commit")
def commit_sealed(visit: Submitter, campaign: str, signed: Signed, sealed_hash: Text = "", url: Text = "") -> Response:
    typed = _filled(sealed_hash=sealed_hash, url=url) | signed
    try:
        return _entered(api.commit_sealed(visit, campaign, validate(SealedEntry, typed, "The form"), Response()))
    except PaddockError as error:
        return _commit_form(visit, campaign, typed, error)


def _entered(receipt: Submitted) -> Response:
    return go_to(f"/submissions/{receipt.id}{'' if receipt.new else '?again=true'}")


def _left(visit: Visit, campaign: str) -> int | None:
    name = visit.caller.name
    return attempts_left(visit.platform, campaign, name) if visit.caller.owns(name) else None


def _commit_form(visit: Visit, name: str, typed: dict[str, str], error: Exception | None = None) -> Response:
    campaign = campaign_status(visit.platform, name)
    author = "YOUR_HOTKEY" if campaign.manifest.admission.needs_signature else visit.caller.name
    to_sign = message(campaign.name, campaign.baseline_image, "SEALED_HASH", sealed=True).decode()
    shown = {"header": shlex.quote(hash_header(campaign.name, author)), "to_sign": to_sign, "left": _left(visit, name)}
    return page(visit, "commit_form", error, campaign=campaign, typed=typed, **shown)


def _form(
    visit: Visit, name: str, typed: dict[str, str], error: Exception | None = None, report: object = None
) -> Response:
    campaign = campaign_status(visit.platform, name)
    to_sign = message(campaign.name, campaign.baseline_image, "PATCH_SHA256").decode()
    shown = {"report": report, "to_sign": to_sign, "left": _left(visit, name)}
    return page(visit, "patch_form", error, campaign=campaign, typed=typed, **shown)


def _leader_over_time(rounds: Sequence[RoundStatus], rule: str) -> Chart | None:
    """Each round is a measurement of its own, so no line joins them, and fewer than three show no course."""
    points = [
        Point(held.number, score.value, seat.submission_id, (score.low, score.high))
        for held in reversed(rounds)
        for seat in held.seats
        if seat.submission_id == held.leader_id and not held.void and (score := seat.score)
    ]
    title = f"The leader's {gain_name(rule)} in each round"
    chart = Chart(title, "round", gain_name(rule), points, joined=False, y_form=".0%", whole_x=True)
    return chart if len(points) >= 3 else None
