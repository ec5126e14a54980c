"""How often noise alone takes the lead, and how often a true gain does. It takes about 40 minutes.

    python -m benchmarks.false_leads FOLDER [windows | again] [--launches N]

It calibrates, opens a campaign with the proposed rules, and enters patches that change nothing until they have been
launched 20 times. Those launches are then resampled through the judge's own rules. FOLDER keeps each step's result,
so a second run goes on from there. With `again`, it takes the rules that an earlier calibration proposed, which shows
how they hold in another hour. With `windows`, the launches are ten runs of `paddock compare` with unchanged vLLM on
both sides, on the retrieval example's traffic with one client. Each two are a round and its confirmation.
"""

import argparse
import random
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from pathlib import Path
from statistics import fmean, stdev

from scipy.stats import ttest_1samp

from benchmarks.contest_home import new_file, open_home, send
from benchmarks.windows import with_one_client
from dagster_project.direct import work_off
from paddock import compare, demo
from paddock.adapters.ledger import rounds
from paddock.cli.calibration_text import print_calibration
from paddock.domain.comparison.record import Comparison
from paddock.domain.contest import schedule
from paddock.domain.contest.calibration import Aim, Calibration
from paddock.domain.contest.leader import Entry, beats_baseline, decide_confirmation, decide_round, is_clear_loser
from paddock.domain.contest.manifest import Manifest, Scoring
from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.score import Turn, centre
from paddock.domain.contest.scoring_rules import scored_turns
from paddock.domain.contest.verdict import counted
from paddock.domain.frozen import sha256
from paddock.domain.workload import Pool
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.evidence import stored_launches
from paddock.services.contest.standings import campaign_status, rounds_page
from paddock.services.contest.submissions import receive_file
from paddock.services.platform import Platform
from paddock.services.trials.calibration import calibrate_campaign

NAME, LAUNCHES, TRIALS, GAIN = "unchanged", 20, 4000, 0.05
CASES = {
    "no gain": (0, None),
    "no gain over a leader": (GAIN, GAIN),
    "a 5% gain": (GAIN, None),
    "5 points more than a leader": (2 * GAIN, GAIN),
    "a 10% gain": (2 * GAIN, None),
    "a 10% loss": (-2 * GAIN, None),
}
# The launches may lean one way, or have met a calm hour.
NOISES = {"as measured": 1, "with the signs reversed": -1, "with twice the noise": 2}
STYLES = ("Keep it simple.", "Be precise.", "Be friendly.", "Use plain words.", "Give an example.", "Take your time.")


def larger_pool(pool: Pool) -> Pool:
    """The demo's prompts in several styles, since fine rules draw more than it has."""
    styled = [
        (*prompt.messages[:-1], prompt.messages[-1].but(content=f"{prompt.messages[-1].content} {style}"))
        for prompt in pool.prompts
        for style in STYLES
    ]
    return Pool(prompts=tuple(pool.prompts[0].but(line=at, messages=each) for at, each in enumerate(styled, start=1)))


def calibrated(platform: Platform, manifest: Manifest, pool: Pool, file: Path) -> Manifest:
    if not file.exists():
        variants = [receive_file(patch) for patch in demo.HONEST_VARIANTS]
        file.write_bytes(calibrate_campaign(platform, manifest, pool, variants, Aim(GAIN), 8, 16).canonical())
    print_calibration(result := Calibration.model_validate_json(file.read_bytes()))
    if result.too_noisy or result.proposal is None:
        sys.exit(1)
    return manifest.but(
        workload=manifest.workload.but(prompts_per_round=result.proposal.prompts_per_round),
        timing=manifest.timing.but(launches=result.proposal.launches),
        scoring=manifest.scoring.but(
            margin=result.proposal.margin, launch_sd=result.noise.launch_sd, widen_to_spread=True
        ),
        correctness=manifest.correctness.but(**result.model_dump(include={"max_mean_logit_gap", "max_logit_gap"})),
    )


def as_calibrated_before(manifest: Manifest) -> Manifest:
    return manifest.but(
        workload=manifest.workload.but(prompts_per_round=38),
        timing=manifest.timing.but(launches=2),
        scoring=manifest.scoring.but(margin=0.022, launch_sd=0.01, widen_to_spread=True),
        correctness=manifest.correctness.but(max_mean_logit_gap=0.01, max_logit_gap=0.5),
    )


def real_launches(platform: Platform, manifest: Manifest) -> list[list[Turn]]:
    with platform.ledger.read() as db:
        seats = [seat for each in rounds.of_campaign(db, NAME) for seat in rounds.seats_of_round(db, each.id)]
    return [scored_turns([launch], manifest) for seat in seats for launch in counted(stored_launches(platform, seat))]


def with_noise(turn: Turn, factor: float) -> Turn:
    candidate_ms = turn.baseline_ms - factor * (turn.baseline_ms - turn.candidate_ms)
    return replace(turn, speedup=factor * turn.speedup, candidate_ms=candidate_ms)


class Resampling:
    """Plays rounds whose every launch is a real one, drawn with replacement and made faster by a known gain."""

    def __init__(self, launches: Sequence[Sequence[Turn]], manifest: Manifest) -> None:
        self._launches, self._manifest, self._random = launches, manifest, random.Random(0)
        self.stopped = 0

    def takes_the_lead(self, gain: float, leader_gain: float | None) -> bool:
        rules, prompts = self._manifest.scoring, self._manifest.workload.prompts_per_round
        first = self._round(prompts, gain, leader_gain, schedule.looks(prompts, self._manifest.turns))
        if "challenger" not in decide_round(first, rules).to_confirm:
            return False
        second = self._round(schedule.confirmation_size(self._manifest, prompts), gain, leader_gain, set())
        both = [replace(one, rounds=[*one.rounds, *two.rounds]) for one, two in zip(first, second, strict=True)]
        return decide_confirmation(both, rules).leader_id == "challenger"

    def _round(self, prompts: int, gain: float, leader_gain: float | None, looks: set[int]) -> list[Entry]:
        leaders = [] if leader_gain is None else [Entry("leader", [self._seat(prompts, leader_gain)], is_leader=True)]
        rival, turns = next(filter(beats_baseline, leaders), None), self._seat(prompts, gain)
        for look in sorted(looks):
            if is_clear_loser(seen := [turn for turn in turns if turn.position < look], rival, self._manifest.scoring):
                self.stopped += 1
                return [*leaders, Entry("challenger", [seen])]
        return [*leaders, Entry("challenger", [turns])]

    def _seat(self, prompts: int, gain: float) -> list[Turn]:
        left, timing = 1 - gain, self._manifest.turns
        return [
            Turn(
                at.start,
                share.start,
                len(at),
                1 - (1 - turn.speedup) * left,
                turn.baseline_ms,
                turn.candidate_ms * left,
            )
            for share in schedule.shares(prompts, timing)
            for at, turn in zip(schedule.turns(share, timing), self._random.choice(self._launches), strict=False)
        ]


def report_rounds(platform: Platform) -> None:
    campaign, opening, seating = campaign_status(platform, NAME), [], []
    for round_ in reversed(rounds_page(platform, NAME).items):
        with platform.ledger.read() as db:
            seats = rounds.seats_of_round(db, round_.id)
        print(f"{round_.id}: {round_.reason}")
        for seat in seats:
            score = seat.verdict.score if seat.verdict else None
            figures = f"{score.value:+.1%} ({score.low:+.1%} to {score.high:+.1%})" if score else ""
            print(f"  {seat.submission_id} {seat.status} {figures}")
        ends = [round_.opened_at, *(seat.settled_at for seat in seats if seat.settled_at)]
        minutes = [(end - start).total_seconds() / 60 for start, end in pairwise(ends)]
        opening.append(minutes[0])
        seating += minutes[1:]
    print(f"Leads taken: {len(campaign.leader_history)}")
    print(f"Device minutes: {fmean(opening):.1f} for a round with one seat, {fmean(seating or [0]):.1f} for each other")


def on_turns(platform: Platform, folder: Path, count: int, calibrates: bool) -> tuple[Manifest, list[list[Turn]]]:
    manifest, pool = read_manifest(demo.CAMPAIGN, name=NAME)
    pool = larger_pool(pool)
    manifest = manifest.but(workload=manifest.workload.but(sha256=sha256(pool.canonical())), scoring=Scoring())
    file = folder / "calibration.json"
    manifest = calibrated(platform, manifest, pool, file) if calibrates else as_calibrated_before(manifest)
    open_campaign(platform, manifest, pool)
    for number in range(-(-count // manifest.timing.launches)):
        send(platform, NAME, f"nothing-{number}.patch", new_file("vllm/_unused.py", f"NUMBER = {number}\n"))
    work_off(platform)
    report_rounds(platform)
    return manifest, real_launches(platform, manifest)


def on_windows(platform: Platform, folder: Path, count: int) -> tuple[Manifest, list[list[Turn]]]:
    manifest, launches = read_manifest(rules := with_one_client(folder, windows=7))[0], []
    for number in range(count // 2):
        if not (file := folder / f"itself-{number}.json").exists():
            release = manifest.baseline.vllm
            file.write_bytes(compare(release, release, rules=rules, budget=0, home=platform.home.root).canonical())
        result = Comparison.model_validate_json(file.read_bytes())
        print(f"{result.verdict}: {result.reason}")
        launches.append(scored_turns([platform.objects.load(Launch, result.launches[-1].launch)], manifest))
    leads = [
        decide_confirmation([Entry("same", both)], manifest.scoring).leader_id
        for both in permutations(launches, 2)
        if decide_round([Entry("same", both[:1])], manifest.scoring).to_confirm
    ]
    print(f"Of every two launches, {len(leads)} go to a confirmation, and {sum(map(bool, leads))} lead")
    return manifest, launches


def main(folder: Path, kind: str | None, count: int) -> None:
    platform = open_home(folder)
    if kind == "windows":
        manifest, launches = on_windows(platform, folder, count)
    else:
        manifest, launches = on_turns(platform, folder, count, calibrates=kind is None)
    scores = [centre(launch) for launch in launches]
    print(f"{len(scores)} launches read {fmean(scores):+.2%} on average, with a deviation of {stdev(scores):.2%}:")
    print(" ".join(f"{score:+.1%}" for score in scores))
    low, high = ttest_1samp(scores, 0).confidence_interval()
    print(f"So the lean lies between {low:+.2%} and {high:+.2%}, with 95% confidence")
    for noise, factor in NOISES.items():
        scaled = [[with_noise(turn, factor) for turn in launch] for launch in launches]
        for case, (gain, leader_gain) in CASES.items():
            resampling = Resampling(scaled, manifest)
            leads = sum(resampling.takes_the_lead(gain, leader_gain) for _ in range(TRIALS))
            print(f"Estimate, {noise}, {case}: {leads} of {TRIALS} lead, {resampling.stopped} are stopped early")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", nargs="?", choices=["windows", "again"])
    parser.add_argument("--launches", type=int, default=LAUNCHES)
    main(*vars(parser.parse_args()).values())
