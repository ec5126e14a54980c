"""Measures this machine's noise, and honest patches' rounding, with the steps that a round uses."""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from paddock.domain.bench.load import next_rate
from paddock.domain.contest import schedule
from paddock.domain.contest.calibration import (
    LEAST_GOOD,
    MOST_GOOD,
    Aim,
    Calibration,
    Variant,
    calibrate,
    measure_noise,
)
from paddock.domain.contest.correctness import check_logit_gap
from paddock.domain.contest.latency import meet
from paddock.domain.contest.manifest import FEWEST_PASSES, Manifest
from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.replies import check_replies
from paddock.domain.contest.score import Turn, centre
from paddock.domain.contest.scoring_rules import scored_turns
from paddock.domain.contest.windows import draw_round
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.patch.paths import Paths
from paddock.domain.workload import Pool
from paddock.services.contest.bundles import bundle_without_prompts
from paddock.services.contest.engines import start_referee
from paddock.services.contest.pools import require_prompts
from paddock.services.contest.referee import answer_prompts, force_replies
from paddock.services.contest.submissions import Received
from paddock.services.contest.timing import Rig
from paddock.services.platform import Platform
from paddock.services.trials.scratch import gate_and_build, scratch_campaign

log = logging.getLogger("paddock")

ROUND = "calibration"


def calibrate_campaign(
    platform: Platform,
    manifest: Manifest,
    pool: Pool,
    variants: Sequence[Received],
    aim: Aim,
    launches: int,
    passes: int,
) -> Calibration:
    """Launches the baseline against itself `launches` times, and each honest variant once, for `passes` each."""
    share = range(passes * manifest.turns.pass_size)
    require_prompts(pool, len(share), "The workload", "each launch is asked", manifest=manifest)
    # The variants are the operator's own choice, so the campaign's paths do not bind them.
    allowed = ("vllm/**",) if platform.site.has_gpus else ("vllm/**", "csrc/**")
    unbound = bundle_without_prompts(platform, manifest.but(paths=Paths(allowed=allowed)))
    with scratch_campaign(platform, "calibrate", unbound, pool) as (scratch, campaign):
        started, turns = time.monotonic(), list[Turn]()
        seed, referee = secrets.token_hex(32), start_referee(scratch, campaign, ROUND)
        drawn = draw_round(pool, manifest, len(share), seed)
        rig = Rig(scratch, campaign, ROUND, None, answer_prompts(scratch, referee, campaign.manifest, drawn))
        if speed := _speed_for_goodput(rig):
            rig, started = _at_speed(rig, speed), time.monotonic()
        for number in range(1, launches + 1):
            if number > 1:
                rig.renew_baseline()
            if (launch := rig.launch(number, share)).failure:
                raise PlatformFault(f"An unchanged engine failed: {launch.failure}.\n{launch.log_tail}")
            turns += (own := [replace(turn, launch=number) for turn in scored_turns([launch], manifest)])
            log.info("Launch %d of %d read %+.1f%%", number, launches, 100 * centre(own))
        launch_seconds = (time.monotonic() - started - rig.turn_seconds) / launches
        pass_seconds = (rig.turn_seconds / launches + _seconds_to_force(rig, launch)) / passes
        tried = [_variant(rig, received, share) for received in variants]
    return calibrate(measure_noise(turns, launch_seconds, pass_seconds), tried, aim, manifest).but(speed=speed)


def _speed_for_goodput(rig: Rig) -> float | None:
    """A pace at which some of the baseline's requests miss the objectives, and most meet them."""
    manifest, shares = rig.campaign.manifest, dict[float, float]()
    if manifest.scoring.rule != "goodput" or not manifest.traffic or manifest.traffic.arrivals == "clients":
        return None
    turns = list(schedule.turns(range(FEWEST_PASSES * manifest.turns.pass_size), manifest.turns))
    speed: float | None = manifest.traffic.speed
    while speed:
        replies = [reply for turn in _at_speed(rig, speed).baseline_alone(turns) for reply in turn]
        shares[speed] = share = fmean(meet([reply], manifest.objectives) for reply in replies)
        log.info("At a speed of %g, %.0f%% of the baseline's requests meet the objectives", speed, 100 * share)
        if LEAST_GOOD <= share <= MOST_GOOD:
            return speed
        speed = next_rate({tried: share > MOST_GOOD for tried, share in shares.items()})
    raise Refused(
        f"At speeds from {min(shares):g} to {max(shares):g}, {min(shares.values()):.0%} to {max(shares.values()):.0%} "
        f"of the baseline's requests meet the objectives, and never {LEAST_GOOD:.0%} to {MOST_GOOD:.0%}. "
        "Change [objectives], or raise traffic.window."
    )


def _at_speed(rig: Rig, speed: float) -> Rig:
    manifest = rig.campaign.manifest
    paced = manifest.but(traffic=manifest.traffic and manifest.traffic.but(speed=speed))
    return replace(rig, campaign=rig.campaign.but(manifest=paced))


def _seconds_to_force(rig: Rig, launch: Launch) -> float:
    referee = start_referee(rig.platform, rig.campaign, ROUND)
    started = time.monotonic()
    force_replies(referee, [launch], rig.reference, rig.campaign.manifest)
    return time.monotonic() - started


def _variant(rig: Rig, received: Received, share: range) -> Variant:
    patch = gate_and_build(rig.platform, rig.campaign, received, ROUND)
    if patch.status != "pending":
        return Variant(name=received.name, problem=patch.reason)
    launch = replace(rig, patch=patch).launch(1, share)
    if problem := launch.failure or check_replies([launch], rig.reference).reason:
        return Variant(name=received.name, problem=problem)
    referee = start_referee(rig.platform, rig.campaign, ROUND)
    forcing = force_replies(referee, [launch], rig.reference, rig.campaign.manifest)
    found = check_logit_gap(forcing, rig.campaign.manifest.correctness).evidence
    if not found["tokens"]:
        return Variant(name=received.name, problem="the traffic has no greedy reply, whose gaps could be measured")
    return Variant(name=received.name, mean_logit_gap=found["mean_logit_gap"], max_logit_gap=found["max_logit_gap"])
