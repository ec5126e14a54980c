"""`paddock tune`: searches an engine's settings, proves the winner afresh, and says what to deploy.

It is a stopping rule round the judge. Every time, check and interval is the judge's.
"""

import logging
import math
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from pydantic import ConfigDict, ValidationError

from paddock.adapters.files import write_whole
from paddock.domain.bench.capacity import Capacity
from paddock.domain.bench.load import next_rate
from paddock.domain.bench.report import Limits
from paddock.domain.comparison.answer import change_of
from paddock.domain.comparison.record import Comparison
from paddock.domain.comparison.search import LEAST_GAIN, Outcome, Search, Trial, Tuning
from paddock.domain.comparison.space import (
    Choices,
    Space,
    as_overrides,
    changes,
    choices_in,
    in_words,
    space_of,
    with_choices,
)
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, canonical, sha256
from paddock.domain.overrides import AllowedSettings
from paddock.domain.settings_file import validate
from paddock.domain.workload import Pool
from paddock.judge.deciding import decide
from paddock.judge.drawing import halves
from paddock.judge.evidence import Launch, Reference
from paddock.judge.gain import gain_of, weigh
from paddock.judge.latency import meet
from paddock.judge.measuring.sides import BaselineFailure
from paddock.judge.rules import USUAL_CLIENTS
from paddock.judge.verdict import LevelResult
from paddock.services.comparing.comparison import paired, paired_on
from paddock.services.comparing.pairing import Options, Pairing
from paddock.services.comparing.serving import command_of
from paddock.services.comparing.sides import Built, is_url
from paddock.services.contest.campaigns import choose_campaign, read_values
from paddock.services.contest.memory import campaign_plan
from paddock.services.contest.submissions import submit, with_settings
from paddock.services.platform import Platform
from paddock.services.traffic import read_traffic
from paddock.services.trials.keeping import keep

log = logging.getLogger("paddock")

# In seconds, or in starts of the engine if that is more.
BUDGET_S, BUDGET_IN_STARTS = 1800, 40
# The time that is kept for the proof and its audit, in first trials. With limits, finding the rate takes a part of it.
PROOF_IN_TRIALS, RATE_IN_TRIALS = 5, 2
# A trial's short stretch is enough to rank settings, but can misread a gain in batching by some points.
PROOF_FACTOR = 4
# A trial ends early once it loses this much for certain.
CLEAR_LOSS = 0.1
# Goodput tells engines apart only where some requests miss the limits, so the search runs above the best one's rate.
ABOVE_ITS_RATE, TOO_EASY = 1.4, 0.85
# A queue needs time to build up. So the rate that is reported must hold for this much longer, and else is lowered.
LONGER, LOWER = 2, 0.9
# Of a stretch at a rate.
LEAST_REQUESTS, LEAST_S = 24, 15
SHARED_PREFIXES = 0.05


@dataclass(frozen=True)
class Wishes:
    """What `paddock tune` takes beside a comparison's options. `good` is the share that must keep within `limits`."""

    limits: Limits
    good: float = 0.9
    space: Path | None = None
    lossy: bool = False
    price: float | None = None
    campaign: str | None = None
    enter_as: str | None = None
    command: str = ""

    @property
    def objectives(self) -> dict[str, float]:
        names = {"ttft_ms": "p50_ttft_ms", "itl_ms": "p50_tpot_ms", "e2e_ms": "p50_e2e_ms"}
        return {names[name]: most for name, most in self.limits.model_dump(exclude_none=True).items()}


class _SpaceFile(Frozen):
    """A campaign's whole manifest serves too."""

    model_config = ConfigDict(extra="ignore")

    settings: AllowedSettings


class _Progress(Frozen):
    """What an interrupted search goes on from. `rate` is the one that it runs at, if it has limits."""

    trials: tuple[Trial, ...] = ()
    rate: float | None = None


def tune(host: Platform, side: str | None, options: Options, wishes: Wishes, bundled_rules: Path) -> Comparison:
    allowed = wishes.space and validate(_SpaceFile, read_values(wishes.space), str(wishes.space)).settings
    if side is None:
        campaign = choose_campaign(host, wishes.campaign)
        if not (allowed := campaign.manifest.settings):
            raise Refused(f"{campaign.name} lets entries set nothing, since its manifest has no [settings].")
        pairing = paired_on(host, campaign, options.margin)
    elif is_url(side):
        raise Refused("Paddock cannot change a running server's settings. Name a release, a checkout or a patch.")
    else:
        pairing = paired(host, side, side, replace(options, flags_b=options.flags_a), bundled_rules, may_swap=False)
    with pairing as pair:
        start = pair.built[0]
        start.server.require_settable(list(allowed or ()), wishes.space)
        gpus, shares = start.campaign.manifest.engine.gpus * start.on_gpus, pair.rig.pool.prefix_reuse or 0
        space = (
            space_of(allowed)
            if allowed
            else start.server.space(gpus, shares_prefixes=shares > SHARED_PREFIXES, lossy=wishes.lossy)
        )
        if not (allowed or wishes.lossy):
            pair.rig.rules = pair.manifest.but(correctness=pair.manifest.correctness.but(same_precision=True))
        tuner = _Tuner(pair, space, options, wishes, host.home.root / "tuning")
        result, tuning = tuner.run()
    if wishes.enter_as and result.verdict == "faster":
        entry = with_settings(None, str(as_overrides(changes(tuner.winner, tuner.search.start))))
        tuning = tuning.but(entered=submit(host, entry, campaign.name, wishes.enter_as)[0].id)
    kept = keep(host, result.but(kind="tune", tuning=tuning, command=wishes.command))
    if not tuner.is_unfinished:
        tuner.file.unlink(missing_ok=True)
    return kept


class _Tuner:
    def __init__(self, pair: Pairing, space: Space, options: Options, wishes: Wishes, folder: Path) -> None:
        self._pair, self._rig, self._options, self._wishes = pair, pair.rig, options, wishes
        (self._start, self._other), self._began = pair.built, time.monotonic()
        self.search = Search(space, choices_in(self._start.campaign.manifest.engine, space))
        self.winner, self._budget = self.search.start, options.budget or BUDGET_S
        self._reference: Reference | None = None
        same = [
            repr(self._start.identity),
            pair.manifest.model_dump(mode="json"),
            space,
            wishes.objectives,
            wishes.good,
        ]
        self.file, self._rate = folder / f"{sha256(canonical(same))[:16]}.json", None
        with suppress(FileNotFoundError, ValidationError):
            earlier = _Progress.model_validate_json(self.file.read_bytes())
            self.search.trials, self._rate = list(earlier.trials), earlier.rate
            log.info("Going on from %d trials of an interrupted search", len(earlier.trials))

    def run(self) -> tuple[Comparison, Tuning]:
        seen, unseen = halves(whole := self._rig.pool)
        self._search(seen)
        result = self._prove(unseen)
        if seen is whole and result.launches:
            result = result.but(
                notes=(*result.notes, "the workload is too small to halve, so the search saw its prompts")
            )
        winner = self._side(self._start, self.winner)
        capacity = self._capacity(winner, result)
        if self._wishes.objectives and not capacity:
            result = result.but(notes=(*result.notes, "no rate that was tried keeps within the limits"))
        settings, command = winner.described.settings, command_of(self._pair.guest, winner.campaign.manifest)
        tuning = Tuning(settings=settings, command=command, capacity=capacity, trials=self.search.trials)
        return result.but(seconds=time.monotonic() - self._began), tuning

    def _search(self, pool: Pool) -> None:
        """The best so far stays up, and every trial meets it on the same requests."""
        search = self.search
        self._take(pool, search.best[0], search.best[0])
        while not any(each.proof for each in search.trials) and (choices := search.next()):
            if self._left_s < (1 + PROOF_IN_TRIALS) * self._trial_s:
                log.info("The search ends, to leave time for the proof")
                return
            try:
                self._note(self._try(pool, choices))
            except BaselineFailure as failure:
                if not (best := next((each for each in search.trials if each.choices == search.best[0]), None)):
                    raise
                search.trials[search.trials.index(best)] = best.but(outcome="crashed", gain=None, reason=failure.cause)
                self._take(pool, search.best[0], choices)

    def _try(self, pool: Pool, choices: Choices) -> Trial:
        trial = Trial(choices=choices, changes=changes(choices, self.search.best[0]), outcome="ruled out")
        candidate = self._side(self._other, choices)
        if problem := campaign_plan(self._pair.guest, candidate.campaign.manifest).problem:
            return trial.but(reason=problem)
        log.info("Trial %d: %s", len(self.search.trials) + 1, in_words(trial.changes))
        self._rig.candidate = candidate
        if self._reference is None:
            candidate.begin()
            self._reference = self._prepare()
        began, (trial, levels) = time.monotonic(), self._judged(trial, self._reference)
        if trial.outcome == "best so far":
            self._take(pool, choices, choices, self._reference)
            if self._rate and all((each.good_share or 0) > TOO_EASY for each in levels):
                self._rate, self._reference = self._rate * ABOVE_ITS_RATE, None
        return trial.but(seconds=time.monotonic() - began)

    def _prepare(self) -> Reference:
        if self._wishes.objectives and not self._rate:
            self._rate = (self._highest_rate(1, roughly=True) or 0) * ABOVE_ITS_RATE or None
        self._at(self._rate)
        reference = self._pair.prepare(sizes=not (self.search.trials or self._options.rules or self._rate))
        if self._options.budget is None:
            self._budget = max(BUDGET_S, BUDGET_IN_STARTS * (self._rig.start_referee().lease.start_seconds or 0))
        return reference

    def _judged(self, trial: Trial, reference: Reference) -> tuple[Trial, Sequence[LevelResult]]:
        rules, whole = self._pair.manifest, len(reference.stretches)

        def gives_up(launch: Launch) -> bool:
            if (score := weigh([launch], rules).score) is None:
                return False
            return score.value < LEAST_GAIN if len(launch.stretches) == whole else score.high < -CLEAR_LOSS

        launch = replace(self._rig, gives_up=gives_up).launch(reference, [], "it is a trial")
        if launch.failure:
            return trial.but(outcome="crashed", reason=launch.failure), ()
        gain, is_checked = weigh([launch], rules), not gives_up(launch)
        wrong = decide([launch], reference, rules).reason if is_checked else None
        reason = wrong or gain.unfounded or next(iter(gain.losses), None)
        outcome: Outcome = "wrong" if wrong else "best so far" if is_checked and not reason else "no better"
        total = (
            self.search.best[1] + gain_of(gain.score.value, rules.scoring.rule) if gain.score and not wrong else None
        )
        # A loss at one load would fail its proof, whatever it gains over all.
        total = min(total, 0) if total and reason else total
        return trial.but(outcome=outcome, score=gain.score, gain=total, reason=reason), gain.levels

    def _prove(self, pool: Pool) -> Comparison:
        """Against the start, on new launches and other requests, with the audit."""
        search, trials, usual = self.search, self.search.trials, self._pair.manifest.workload
        longer = usual.but(stretch_factor=max(usual.stretch_factor, PROOF_FACTOR))
        while (trial := search.to_prove(self._options.margin / 2)) and (
            self._left_s > 0 or not any(e.proof for e in trials)
        ):
            log.info("Proving %s", in_words(changes(trial.choices, search.start)))
            self._take(pool, search.start, trial.choices)
            self._rig.rules = self._pair.manifest.but(workload=longer)
            self._at(self._rate)
            spare_s = self._left_s - RATE_IN_TRIALS * self._trial_s * bool(self._wishes.objectives)
            options = replace(self._options, budget=max(spare_s, 2 * self._trial_s))
            result = self._pair.measured(options, is_proof=True)[0]
            trials[trials.index(trial)] = trial.but(proof=result.verdict, reason=result.reason)
            if result.verdict == "faster":
                self.winner = trial.choices
                return result.but(reason=f"The winner is faster than your settings: {self._gain_in(result)}.")
            self._note(None)
        self._take(pool, search.start, search.start)
        reason = f"Keep your settings: no other proved faster and right, of {len(trials)} tried."
        if self.is_unfinished:
            reason = "Keep your settings for now: the budget ended before the next proof. Run this again to go on."
        return self._pair.result([], Reference(), self._options).but(verdict="same", reason=reason, notes=())

    def _gain_in(self, proof: Comparison) -> str:
        """Goodput's ratio is huge at a rate that overloads the start, and two shares say more."""
        assert proof.score
        if not self._rate:
            return change_of(proof.score, self._pair.manifest.scoring.rule)
        level = proof.levels[-1]
        return (
            f"at {level.title}, {level.good_share:.0%} keep within the limits, against {level.baseline_good_share:.0%}"
        )

    def _capacity(self, winner: Built, result: Comparison) -> Capacity | None:
        """Without limits, it is what the proof saw under its highest load."""
        workload, rig = self._options.workload, self._rig
        if self._wishes.objectives:
            self._take(rig.pool, self.winner, self.winner)
            rate = self._highest_rate((self._rate or ABOVE_ITS_RATE) / ABOVE_ITS_RATE)
            tokens = self._reply_tokens
        elif busiest := next((each for each in reversed(result.levels) if each.concurrency and not each.tier), None):
            launches = (rig.host.objects.load(Launch, each.launch) for each in result.launches)
            tokens = fmean(len(pair.candidate.token_ms) for launch in launches for pair in launch.pairs)
            rate = busiest.throughput / tokens
        else:
            return None
        times_s: Sequence[float] = ()
        # A log whose times have no unit that can be told has been replayed without them.
        with suppress(Refused):
            times_s = read_traffic(workload).times_s if workload else ()
        return Capacity.of(rate, tokens, times_s, self._wishes.price) if rate else None

    def _highest_rate(self, rate: float, *, roughly: bool = False) -> float | None:
        """The baseline's, by `bench`'s search. Unless it is found `roughly`, it has also held on a longer, new draw."""
        met, wanted = dict[float, bool](), rate
        while wanted and not (roughly and len(set(met.values())) > 1):
            met[wanted] = self._holds(wanted, 1)
            wanted = next_rate(met, within=0.15) or 0
            # Ever lower rates would take ever longer.
            wanted *= wanted * self._budget / 10 >= LEAST_REQUESTS
        best = max(filter(met.__getitem__, met), default=None)
        if roughly:
            return best or min(met)
        while best and not self._holds(best, LONGER):
            best = LOWER * best if best > min(met) / 2 else None
        return best

    def _holds(self, rate: float, longer: int) -> bool:
        self._at(rate, longer)
        trying = replace(self._rig, seed=secrets.token_hex(32))
        replies = trying.time({"baseline": trying.start_referee()}, trying.draw(1)[0]).replies["baseline"]
        share = fmean(not each.error and meet([each], self._wishes.objectives) for each in replies)
        self._reply_tokens = fmean(len(each.token_ms) for each in replies)
        log.info("At %.3g requests a second, %.0f%% keep within the limits", rate, 100 * share)
        return share >= self._wishes.good

    def _at(self, rate: float | None, longer: int = 1) -> None:
        """With limits, the judge scores goodput at this rate."""
        if rate:
            rules, requests = self._pair.manifest, max(math.ceil(rate * LEAST_S), LEAST_REQUESTS) * longer
            self._rig.rules = rules.but(
                workload=rules.workload.but(prompts_per_round=requests),
                traffic=rules.replay.but(arrivals="rate", rates=(rate,), speed=1),
                timing=rules.timing.but(concurrency=USUAL_CLIENTS),
                objectives=self._wishes.objectives,
                scoring=rules.scoring.but(rule="goodput"),
            )

    def _take(self, pool: Pool, baseline: Choices, candidate: Choices, reference: Reference | None = None) -> None:
        """Ends both engines, and makes these the sides. Without a `reference`, their requests are drawn anew."""
        rig, self._reference = self._rig, reference
        for side in (rig.baseline, rig.candidate):
            side.stop()
        rig.baseline = rig.referee = self._side(self._start, baseline)
        rig.candidate, rig.pool, rig.seed = self._side(self._other, candidate), pool, secrets.token_hex(32)

    def _side(self, side: Built, choices: Choices) -> Built:
        settings = self._start.campaign.manifest.engine
        return side.with_settings(with_choices(settings, changes(choices, self.search.start)))

    def _note(self, trial: Trial | None) -> None:
        if trial:
            self.search.trials.append(trial)
            gain = f", at {trial.score.value:+.1%}" if trial.score else ""
            log.info(
                "Result: %s%s%s. %d s are left",
                trial.outcome,
                gain,
                f": {trial.reason}" * bool(trial.reason),
                self._left_s,
            )
        write_whole(self.file, _Progress(trials=self.search.trials, rate=self._rate).canonical())

    @property
    def is_unfinished(self) -> bool:
        return self.winner == self.search.start and bool(self.search.to_prove(self._options.margin / 2))

    @property
    def _trial_s(self) -> float:
        """Of the first trial that was timed, which met the start, as a proof does."""
        return next((each.seconds for each in self.search.trials if each.score), 0)

    @property
    def _left_s(self) -> float:
        return self._began + self._budget - time.monotonic()
