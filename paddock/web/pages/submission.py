"""A patch's page and a model's, and what their owner can do there."""

from fastapi import APIRouter, Response, UploadFile

from paddock.adapters.clock import now
from paddock.domain.arena.rows import ModelRecord
from paddock.domain.contest.status import PatchStatus
from paddock.domain.portal.access import Change
from paddock.services.contest.campaigns import choose_campaign
from paddock.services.contest.submissions import attempts_left
from paddock.services.warehouse.arena_pages import rating_history
from paddock.services.warehouse.feedback import opponents, versions
from paddock.web.api import submissions as api
from paddock.web.pages.charts import Axis, Chart, Point
from paddock.web.pages.rendering import MAIN_FACTS, go_to, label, page
from paddock.web.portal import Anyone, Submitter, Visit

router = APIRouter()
router.add_api_route("/submissions/{submission_id}/log", api.log)
router.add_api_route("/submissions/{submission_id}/patch", api.patch)


@router.get("/submissions/{submission_id}")
def submission(visit: Anyone, submission_id: str) -> Response:
    status = api.status(visit, submission_id)
    return _patch(visit, status) if isinstance(status, PatchStatus) else _model(visit, status)


@router.post("/submissions/{submission_id}/reveal")
def reveal(visit: Submitter, submission_id: str, file: UploadFile) -> Response:
    return go_to(f"/submissions/{api.reveal(visit, submission_id, file).id}")


@router.post("/submissions/{submission_id}/changes/{change}")
def change(visit: Submitter, submission_id: str, change: Change) -> Response:
    return go_to(f"/submissions/{api.change(visit, submission_id, change).id}")


def _patch(visit: Visit, patch: PatchStatus) -> Response:
    campaign = choose_campaign(visit.platform, patch.campaign)
    rules, is_open = campaign.manifest, campaign.is_open(now())
    return page(
        visit,
        "patch",
        patch=patch,
        is_public=patch.public_at is not None and patch.public_at <= now(),
        rules=rules,
        is_open=is_open,
        can_return=is_open and not (patch.sealed_hash or patch.copy_of or rules.admission.fee or rules.chain),
        left=attempts_left(visit.platform, campaign.name, patch.submitter),
        axis=Axis.over([0, patch.score_low, patch.score_high]),
        offending=patch.stages[-1].evidence.get("logit_gap", {}).get("offending", []),
    )


def _model(visit: Visit, model: ModelRecord) -> Response:
    curve = [
        Point(row["throughput"], row["latency_mean"], f"{row['batch_size']} at once: {row['latency_mean']:.2f} s")
        for row in model.latencies or ()
    ]
    ratings = [
        Point(
            at.num_battles,
            at.celo_rating,
            f"{at.rated_at:%Y-%m-%d %H:%M}: {at.celo_rating:.0f}",
            (at.rating_low, at.rating_high),
        )
        for at in rating_history(visit.platform, model)
        if at.celo_rating is not None and at.rating_low is not None and at.rating_high is not None
    ]
    record = model.model_dump(mode="json", exclude={"id", "reason", "platform_fault", "stages", "latencies"})
    facts = (model.generation_params or {}) | record
    return page(
        visit,
        "model",
        model=model,
        opponents=opponents(visit.platform, model) if model.num_battles else [],
        versions=versions(visit.platform, model.id),
        record=record,
        main={label(name): facts[name] for name in MAIN_FACTS if facts.get(name) is not None},
        stress=next((event for event in reversed(model.stages) if event.stage == "stress_check"), None),
        curve=Chart("Latency against throughput", "replies a second", "mean seconds", curve),
        ratings=Chart("Rating over time", "its battles so far", "rating", ratings, whole_x=True, from_zero=False),
    )
