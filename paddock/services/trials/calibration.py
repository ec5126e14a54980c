"""Measures this machine's noise, and honest patches' rounding, with the steps that a round uses."""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from paddock.domain.contest.calibration import Aim, Calibration, Variant, calibrate, measure_noise
from paddock.domain.contest.correctness import check_logit_gap
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Draw, Launch
from paddock.domain.contest.replies import check_replies
from paddock.domain.contest.score import Turn, centre, turns_of
from paddock.domain.errors import PlatformFault
from paddock.domain.patch.paths import Paths
from paddock.domain.workload import Pool, draw
from paddock.services.contest.bundles import bundle_without_prompts
from paddock.services.contest.campaigns import require_prompts
from paddock.services.contest.engines import start_referee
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
    share = range(passes * manifest.timing.pass_size)
    require_prompts(pool, len(share), "The workload", "each launch is asked")
    # The variants are the operator's own choice, so the campaign's paths do not bind them.
    allowed = ("vllm/**",) if platform.site.has_gpus else ("vllm/**", "csrc/**")
    unbound = bundle_without_prompts(platform, manifest.but(paths=Paths(allowed=allowed)))
    with scratch_campaign(platform, "calibrate", unbound, pool) as (scratch, campaign):
        started, turns = time.monotonic(), list[Turn]()
        seed, referee = secrets.token_hex(32), start_referee(scratch, campaign, ROUND)
        drawn = Draw(seed=seed, prompts=draw(pool, len(share), seed))
        rig = Rig(scratch, campaign, ROUND, None, answer_prompts(scratch, referee, campaign.manifest, drawn))
        for number in range(1, launches + 1):
            if number > 1:
                rig.renew_baseline()
            if (launch := rig.launch(number, share)).failure:
                raise PlatformFault(f"An unchanged engine failed: {launch.failure}.\n{launch.log_tail}")
            turns += [replace(turn, launch=number) for turn in turns_of([launch])]
            log.info("Launch %d of %d read %+.1f%%", number, launches, 100 * centre(turns_of([launch])))
        launch_seconds = (time.monotonic() - started - rig.turn_seconds) / launches
        pass_seconds = (rig.turn_seconds / launches + _seconds_to_force(rig, launch)) / passes
        tried = [_variant(rig, received, share) for received in variants]
    return calibrate(measure_noise(turns, launch_seconds, pass_seconds), tried, aim, manifest)


def _seconds_to_force(rig: Rig, launch: Launch) -> float:
    referee = start_referee(rig.platform, rig.campaign, ROUND)
    started = time.monotonic()
    force_replies(referee, [launch], rig.reference)
    return time.monotonic() - started


def _variant(rig: Rig, received: Received, share: range) -> Variant:
    patch = gate_and_build(rig.platform, rig.campaign, received, ROUND)
    if patch.status != "pending":
        return Variant(name=received.name, problem=patch.reason)
    launch = replace(rig, patch=patch).launch(1, share)
    if problem := launch.failure or check_replies([launch], rig.reference).reason:
        return Variant(name=received.name, problem=problem)
    forcing = force_replies(start_referee(rig.platform, rig.campaign, ROUND), [launch], rig.reference)
    found = check_logit_gap(forcing, rig.campaign.manifest.correctness).evidence
    return Variant(name=received.name, mean_logit_gap=found["mean_logit_gap"], max_logit_gap=found["max_logit_gap"])
