import dagster as dg

from assets.contest.stress_metrics import stress_metrics
from assets.partitions import ACCELERATOR, patches
from assets.step import PlatformResource, Results, report, step
from paddock.services.contest.seats import Seating

CHECKS = {
    "runs": "The engine does not crash, hang or run while frozen, in two launches.",
    "replies": "Each reply has the length asked for, real tokens, and a true count of them.",
    "logit_gap": "The emitted tokens are the baseline's best, but for rounding.",
    "logprobs": "The emitted tokens clear the three logprob bars.",
    "text": "Each reply's text is what its tokens spell.",
    "reported_logprobs": "The logprobs that the engine reports are the model's.",
    "stops": "The engine still ends a reply by itself.",
    "ceilings": "No significant breach of a latency ceiling repeats on a fresh launch.",
}


@step("contest/verdict", patches, deps=[stress_metrics], checks=CHECKS, kinds=["vllm"], pool=ACCELERATOR)
def verdict(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """Scored or disqualified, after the baseline has teacher-forced the tokens that were timed."""
    seat = Seating(platform, context.partition_key).judge()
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
        yield from report(context, seat.verdict.checks, metadata)
