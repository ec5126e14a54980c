"""The steps of a round, from its draw to its result."""

from functools import partial

import dagster as dg

from dagster_project.assets.contest.admission import engine_image
from dagster_project.assets.partitions import ACCELERATOR, patches, rounds
from dagster_project.assets.sources import campaign
from dagster_project.assets.step import ON_ENGINES, STORED, Report, step
from paddock.domain.engine import SERVER_NAMES
from paddock.services.contest.evidence import judge_of
from paddock.services.contest.rounds import close_round, open_round, prepare_baseline, seats_of, start_next_seat
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform
from paddock.services.warehouse.contest_tables import launch_metrics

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
engine_step = partial(step, uses=ON_ENGINES, kinds=set(SERVER_NAMES), pool=ACCELERATOR)


@step("contest/round_draw", rounds, deps=[campaign, engine_image])
def round_draw(platform: Platform, round_id: str) -> Report:
    """A round's seats, and then the seed of its requests, which stays secret until it closes."""
    round_ = open_round(platform, round_id)
    seats = [seat.submission_id for seat in seats_of(platform, round_.id)]
    about = round_.model_dump(include={"confirms", "seed_commitment"})
    return Report({"seats": seats, "judge": judge_of(platform, round_), **about})


@engine_step("contest/baseline_engine", rounds, deps=[round_draw])
def baseline_engine(platform: Platform, round_id: str) -> Report:
    """The unpatched engine, and the questions that it wrote for each seat's first launch. It waits, frozen."""
    if prepared := prepare_baseline(platform, round_id):
        reference, engine = prepared
        questions = [question for stretch in reference.stretches for question in stretch.questions]
        metadata = {
            "digest": engine and engine.lease.image_digest,
            "start_seconds": engine and engine.lease.start_seconds,
            "timing": reference.mode,
            "reply_tokens": sum(question.reply_length for question in questions),
            "truncated_prompts": sum(question.truncated for question in questions),
            "prompts": len(questions),
            "stop_prompts": len(reference.stop_questions),
        }
        return Report(metadata, is_repeat=engine is None)
    return Report()


@engine_step("contest/deployed_engine", patches, deps=[engine_image, baseline_engine])
def deployed_engine(platform: Platform, patch_id: str) -> Report:
    """The candidate, started from its image in the sandbox. If it will not start, the verdict says so."""
    seating = Seating(platform, patch_id)
    engine = seating.deploy()
    if engine is None and seating.seat.status != "pending" and not seating.launches():
        return Report()
    metadata = {
        "round": seating.seat.round_id,
        "digest": seating.patch.image_digest,
        "running": engine is not None,
        "start_seconds": engine and engine.lease.start_seconds,
        "failures": [launch.failure for launch in seating.launches() if launch.failure] or None,
    }
    return Report(metadata, is_repeat=seating.seat.status != "pending")


@engine_step("contest/stress_metrics", patches, deps=[deployed_engine])
def stress_metrics(platform: Platform, patch_id: str) -> Report:
    """Each request's tokens and timings on both sides, launch after launch, until the answer is clear."""
    seating = Seating(platform, patch_id)
    if launches := seating.stress():
        metadata = {
            "round": seating.seat.round_id,
            "launches": len(launches),
            **launch_metrics(launches[-1], "candidate"),
            **{f"baseline_{name}": value for name, value in launch_metrics(launches[-1], "baseline").items()},
            "log": dg.MetadataValue.path(platform.objects.locate(launches[-1].log)),
        }
        return Report(metadata)
    return Report()


@engine_step("contest/verdict", patches, deps=[stress_metrics], checks=CHECKS)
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


@step("contest/round_result", rounds, deps=[verdict], uses=[*STORED, "engines"])
def round_result(platform: Platform, round_id: str) -> Report:
    """Who leads after this round, and why. If a patch would lead, this also draws its confirmation round."""
    round_ = close_round(platform, round_id)
    seats = {seat.submission_id: seat.status for seat in seats_of(platform, round_.id)}
    about = round_.model_dump(include={"reason", "void", "seed"})
    return Report({"leader": round_.leader_id, "seats": seats, **about})
