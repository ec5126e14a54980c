"""Measures this machine's noise, and honest patches' rounding, with the steps that a round uses."""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from paddock.domain.bench.load import next_rate
from paddock.domain.contest.calibration import LEAST_GOOD, MOST_GOOD, Aim, Calibration, Variant, calibrate
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.patch.paths import Paths
from paddock.domain.workload import Pool
from paddock.judge.deciding import decide
from paddock.judge.evidence import Launch, Reference
from paddock.judge.gain import weigh
from paddock.judge.latency import meet
from paddock.judge.measuring.rig import Rig
from paddock.services.contest.bundles import bundle_without_prompts
from paddock.services.contest.engines import candidate_of, rig_of
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform
from paddock.services.trials.scratch import gate_and_build, scratch_campaign

log = logging.getLogger("paddock")

ROUND = "calibration"


def calibrate_campaign(
    platform: Platform, manifest: Manifest, pool: Pool, variants: Sequence[Received], aim: Aim, launches: int
) -> Calibration:
    """Launches the baseline against itself `launches` times, and each honest variant once."""
    # The variants are the operator's own choice, so the campaign's paths do not bind them.
    allowed = tuple(f"{folder}**" for folder in platform.baseline(manifest).tree.sources)
    unbound = bundle_without_prompts(platform, manifest.but(paths=Paths(allowed=allowed, denied=())))
    with scratch_campaign(platform, "calibrate", unbound, pool) as (scratch, campaign):
        rig = rig_of(scratch, campaign, ROUND, None, secrets.token_hex(32))
        if speed := _speed_for_goodput(rig):
            rig = _at_speed(rig, speed)
        started, done, scores = time.monotonic(), list[Launch](), list[float]()
        reference = rig.prepare()
        while len(done) < launches:
            done.append(last := rig.launch(reference, done, f"{launches} were asked for"))
            if last.failure or not (score := weigh([last], rig.rules).score):
                raise PlatformFault(f"An unchanged engine failed: {last.failure}.\n{last.log_tail}")
            scores.append(score.value)
            log.info("Launch %d of %d read %+.1f%%", len(done), launches, 100 * score.value)
        launch_seconds = (time.monotonic() - started) / launches
        tried = [_variant(scratch, campaign, rig, reference, received) for received in variants]
    return calibrate(scores, launch_seconds, tried, aim).but(speed=speed)


def _speed_for_goodput(rig: Rig) -> float | None:
    """A pace at which some of the baseline's requests miss the objectives, and most meet them."""
    rules, shares = rig.rules, dict[float, float]()
    if rules.scoring.rule != "goodput" or rules.replay.arrivals == "clients":
        return None
    speed: float | None = rules.replay.speed
    while speed:
        stretches, baseline = _at_speed(rig, speed).prepare().stretches, rig.baseline.start()
        with rig.host.alone():
            replies = [
                reply for each in stretches for reply in rig.time({"baseline": baseline}, each).replies["baseline"]
            ]
        shares[speed] = share = fmean(meet([reply], rules.objectives) for reply in replies)
        log.info("At a speed of %g, %.0f%% of the baseline's requests meet the objectives", speed, 100 * share)
        if LEAST_GOOD <= share <= MOST_GOOD:
            return speed
        speed = next_rate({tried: share > MOST_GOOD for tried, share in shares.items()})
    raise Refused(
        f"At speeds from {min(shares):g} to {max(shares):g}, {min(shares.values()):.0%} to {max(shares.values()):.0%} "
        f"of the baseline's requests meet the objectives, and never {LEAST_GOOD:.0%} to {MOST_GOOD:.0%}. "
        "Change [objectives], or raise workload.prompts_per_round."
    )


def _at_speed(rig: Rig, speed: float) -> Rig:
    return replace(rig, rules=rig.rules.but(traffic=rig.rules.replay.but(speed=speed)))


def _variant(scratch: Platform, campaign: Campaign, rig: Rig, reference: Reference, received: Received) -> Variant:
    patch = gate_and_build(scratch, campaign, received, ROUND)
    if patch.status != "pending":
        return Variant(name=received.name, problem=patch.reason)
    launch = replace(rig, candidate=candidate_of(scratch, campaign, ROUND, patch)).launch(reference, [], "")
    checks = (
        {check.name: check for check in decide([launch], reference, rig.rules).checks} if not launch.failure else {}
    )
    if problem := launch.failure or checks["replies"].reason:
        return Variant(name=received.name, problem=problem)
    if not (found := checks["logit_gap"].evidence)["tokens"]:
        return Variant(name=received.name, problem="the traffic has no greedy reply, whose gaps could be measured")
    return Variant(name=received.name, mean_logit_gap=found["mean_logit_gap"], max_logit_gap=found["max_logit_gap"])
