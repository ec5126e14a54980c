from dagster_project.assets.contest.stress_metrics import stress_metrics
from dagster_project.assets.events import Report
from dagster_project.assets.partitions import ACCELERATOR, patches
from dagster_project.assets.step import ON_ENGINES, step
from paddock.domain.engine import SERVER_NAMES
from paddock.services.contest.rounds import start_next_seat
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform

CHECKS = {
    "runs": "The engine does not crash, hang or run while frozen, in two launches.",
    "replies": "Each reply has the length asked for, real tokens, and a true count of them.",
    "logit_gap": "The emitted tokens are the baseline's best, but for rounding.",
    "logprobs": "The emitted tokens clear the three logprob bars.",
    "sampling": "The sampled tokens that were timed fit the model's distribution.",
    "text": "Each reply's text is what its tokens spell.",
    "reported_logprobs": "The logprobs that the engine reports are the model's.",
    "stops": "The engine still ends a reply by itself.",
    "ceilings": "No significant breach of a ceiling on latency or memory repeats on a fresh launch.",
    "audit": "The engine answers untimed probes as the unpatched one does. Only a confirmation round runs it.",
}


@step(
    "contest/verdict",
    patches,
    deps=[stress_metrics],
    checks=CHECKS,
    uses=ON_ENGINES,
    kinds=set(SERVER_NAMES),
    pool=ACCELERATOR,
)
def verdict(platform: Platform, patch_id: str) -> Report:
    """Scored or disqualified, from the timings and the referee's ratings of the tokens."""
    seat = Seating(platform, patch_id).judge()
    start_next_seat(platform, seat.round_id)
    if seat.verdict:
        score = seat.verdict.score.model_dump() if seat.verdict.score else {}
        metadata = {
            "round": seat.round_id,
            "status": seat.status,
            "reason": seat.verdict.reason,
            "score": score.pop("value", None),
            **score,
            "lost_to": seat.verdict.lost_to,
            "levels": [level.model_dump() for level in seat.verdict.levels] or None,
        }
        return Report(metadata, seat.verdict.checks)
    return Report()
