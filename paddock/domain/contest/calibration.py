"""From launches of an unchanged engine, and of honest variants, to the rules that suit this hardware."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, pi, sqrt
from statistics import NormalDist, fmean, median, quantiles, stdev

from scipy.special import chdtri

from paddock.domain.contest.manifest import FEWEST_PASSES, Manifest
from paddock.domain.contest.schedule import pool_size
from paddock.domain.contest.score import Turn, by_level, centre, grouped
from paddock.domain.frozen import Frozen

# The promises are 1% and 90%. A plan aims past them, since the noise that it rests on is itself an estimate.
FALSE_LEADS, POWER = 0.005, 0.93
MOST_LAUNCHES = 20
# A few launches may be calm by luck, so their spread is taken at the upper end of this much confidence.
CONFIDENCE = 0.75
# A shared host is calm in one hour and not in the next, and prompts cost little beside a launch.
PROMPT_HEADROOM = 1.5
# An honest patch that rounds otherwise may lie this many times further out than those that were tried.
GAP_HEADROOM = 5
LEAST_MEAN_GAP, LEAST_GAP = 0.01, 0.5
# Goodput says nothing where the baseline meets its objectives always, or never.
LEAST_GOOD, MOST_GOOD = 0.5, 0.9
_NORMAL = NormalDist()


class Noise(Frozen):
    """Standard deviations of the speed-up, and what a launch and a pass cost."""

    prompt_sd: float
    launch_sd: float
    launch_scores: tuple[float, ...]
    launch_seconds: float
    pass_seconds: float


class Variant(Frozen):
    name: str
    mean_logit_gap: float | None = None
    max_logit_gap: float | None = None
    problem: str | None = None


class Proposal(Frozen):
    """`device_minutes` is the cost of one seat."""

    margin: float
    prompts_per_round: int
    launches: int
    device_minutes: float


class Calibration(Frozen):
    """Where the hardware is `too_noisy` for `gain`, the proposal is the one for `smallest_gain`, if there is one.

    `speed` is the pace at which the rule goodput can tell engines apart.
    """

    gain: float
    budget_minutes: float
    noise: Noise
    variants: tuple[Variant, ...]
    too_noisy: bool
    smallest_gain: float | None
    proposal: Proposal | None
    pool_size: int | None
    max_mean_logit_gap: float | None
    max_logit_gap: float | None
    speed: float | None = None


@dataclass(frozen=True)
class Aim:
    """The gain over a leader that must be found, and the device time that one seat may take."""

    gain: float = 0.05
    budget_minutes: float = 30


def measure_noise(turns: Sequence[Turn], launch_seconds: float, pass_seconds: float) -> Noise:
    """`turns` are those of several launches of an unchanged engine, whose true speed-up is zero."""
    launches, levels = grouped(turns, lambda turn: turn.launch), by_level(turns)
    variances = []
    for level in levels:
        own = [[turn.speedup for turn in launch] for launch in grouped(level, lambda turn: turn.launch)]
        # Quartiles, since a median's error depends on the bulk of the turns and not on their stalls.
        low, _, high = quantiles(errors := [value - median(launch) for launch in own for value in launch])
        spread = level[0].weight * (stdev(errors) if level[0].is_count else (high - low) / 1.349)
        variances.append(spread**2 * len(level) / (len(level) - len(own)))
    prompt_variance = sum(variances) / sum(level[0].weight for level in levels) ** 2
    scores = [centre(launch) for launch in launches]
    total = fmean(value**2 for value in scores) * len(scores) / float(chdtri(len(scores), CONFIDENCE))
    passes = len(turns) / len(launches) / len(levels)
    return Noise(
        prompt_sd=sqrt(prompt_variance),
        launch_sd=sqrt(max(0.0, total - pi / 2 * prompt_variance / passes)),
        launch_scores=tuple(scores),
        launch_seconds=launch_seconds,
        pass_seconds=pass_seconds,
    )


def calibrate(noise: Noise, variants: Sequence[Variant], aim: Aim, manifest: Manifest) -> Calibration:
    gains = [aim.gain, *(percent / 100 for percent in range(1, 51) if percent / 100 > aim.gain)]
    plans = ((gain, propose(noise, Aim(gain, aim.budget_minutes), manifest)) for gain in gains)
    gain, proposal = next(((gain, plan) for gain, plan in plans if plan), (None, None))
    means = [variant.mean_logit_gap for variant in variants if variant.mean_logit_gap is not None]
    largest = [variant.max_logit_gap for variant in variants if variant.max_logit_gap is not None]
    return Calibration(
        gain=aim.gain,
        budget_minutes=aim.budget_minutes,
        noise=noise,
        variants=tuple(variants),
        too_noisy=gain != aim.gain,
        smallest_gain=gain,
        proposal=proposal,
        pool_size=_pool_size(manifest, proposal) if proposal else None,
        max_mean_logit_gap=max(LEAST_MEAN_GAP, round(GAP_HEADROOM * max(means), 3)) if means else None,
        max_logit_gap=max(LEAST_GAP, round(GAP_HEADROOM * max(largest), 1)) if largest else None,
    )


def propose(noise: Noise, aim: Aim, manifest: Manifest) -> Proposal | None:
    """The cheapest plan that meets both error rates in the harder case, which is against a leader."""
    # A lead takes two rounds, so each may err at the square root of the rate.
    safe, sure = -_NORMAL.inv_cdf(sqrt(FALSE_LEADS)), _NORMAL.inv_cdf(sqrt(POWER))
    # The challenger's score and the leader's both vary.
    seat_variance = (aim.gain / (safe + sure)) ** 2 / 2

    def plans() -> Iterator[Proposal]:
        # With an even number, each engine starts first equally often.
        for launches in range(2, MOST_LAUNCHES + 1, 2):
            if (room := seat_variance * launches - noise.launch_sd**2) > 0:
                # A confirmation would make up the checked requests anyway, so the two rounds share them evenly.
                to_check = manifest.scoring.checked_requests / 2 / launches / manifest.turns.pass_size
                passes = ceil(max(FEWEST_PASSES, to_check, pi / 2 * (PROMPT_HEADROOM * noise.prompt_sd) ** 2 / room))
                yield Proposal(
                    margin=round(aim.gain * safe / (safe + sure), 3),
                    prompts_per_round=passes * launches * manifest.turns.pass_size,
                    launches=launches,
                    device_minutes=launches * (noise.launch_seconds + passes * noise.pass_seconds) / 60,
                )

    affordable = [plan for plan in plans() if plan.device_minutes <= aim.budget_minutes]
    return min(affordable, key=lambda plan: plan.device_minutes, default=None)


def _pool_size(manifest: Manifest, proposal: Proposal) -> int:
    workload = manifest.workload.model_copy(update={"prompts_per_round": proposal.prompts_per_round})
    return pool_size(manifest.model_copy(update={"workload": workload}))
