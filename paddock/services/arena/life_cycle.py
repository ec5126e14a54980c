"""A model's status after its submission: changed on request, or by the arena's rules."""

from datetime import timedelta

from paddock.adapters.clock import now
from paddock.adapters.ledger import arenas, boards, models
from paddock.domain.arena.cut import below_cut
from paddock.domain.arena.records import Arena, Model, ModelStatus
from paddock.domain.errors import Refused
from paddock.services.arena.progress import learn, set_status
from paddock.services.platform import Platform

_COMES_FROM: dict[ModelStatus, tuple[str, ...]] = {
    "inactive": ("deployed",),
    "torndown": ("deployed", "inactive"),
    "pending": ("inactive", "torndown", "failed"),
    "cancelled": ("pending", "deployed", "inactive", "torndown"),
}


def request_status(platform: Platform, model_id: str, status: ModelStatus, reason: str) -> Model:
    """Changes a model's status, unless it has it already. `pending` redeploys, with a new stress check."""
    with platform.ledger.write() as db:
        model = models.get(db, model_id)
        if model.status == status or (status, model.status) == ("pending", "deployed"):
            return model
        if model.status not in _COMES_FROM[status]:
            allowed = " or ".join(_COMES_FROM[status])
            raise Refused(f"{model_id} is {model.status}, and only a model that is {allowed} can become {status}.")
        if status == "pending":
            fit = boards.of_arena(db, model.arena).get(arenas.get(db, model.arena).settings.cut.judged_by)
            battles = sum(row.num_battles for row in fit.rows if row.name == model_id) if fit else 0
            before = {"checks_before_deploy": len(model.facts.stress_checks), "battles_before_deploy": battles}
            learn(db, model_id, admitted=model.status == "inactive", waiting=False, **before)
        return set_status(db, model_id, status, reason)


def apply_rules(platform: Platform) -> list[Model]:
    """Deactivates the models below their arena's cut, and tears down those inactive for long enough."""
    changed = []
    with platform.ledger.write() as db:
        for arena in arenas.every(db):
            own = {model.id: model for model in models.with_status(db, "deployed") if model.arena == arena.name}
            cut = arena.settings.cut
            fit = boards.of_arena(db, arena.name).get(cut.judged_by) if own else None
            # Outside the largest group, a rating is not on the scale that the cut is.
            for row in (row for row in (fit.rows if fit else ()) if row.name in own and row.component == 1):
                enough = cut.min_battles + own[row.name].facts.battles_before_deploy
                if why := below_cut(
                    row.celo_rating, row.rating_high, row.num_battles, cut=cut.rating, min_battles=enough
                ):
                    changed.append(set_status(db, row.name, "inactive", why, {"judged_by": cut.judged_by}))
            for model in models.with_status(db, "inactive"):
                if model.arena == arena.name and due_for_teardown(model, arena):
                    grace = f"It was inactive for the arena's grace period, {arena.settings.teardown_grace_s:g} s."
                    changed.append(set_status(db, model.id, "torndown", grace))
    return changed


def due_for_teardown(model: Model, arena: Arena) -> bool:
    grace = timedelta(seconds=arena.settings.teardown_grace_s)
    return model.status == "inactive" and model.status_since + grace <= now()
