"""Two sides that are ready to be measured, launch after launch, until the answer is clear or the budget is spent."""

import logging
import math
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import cast

from paddock.adapters.clock import now
from paddock.adapters.gpus import has_gpus
from paddock.adapters.servers import SERVERS
from paddock.domain.comparison.answer import answer_of
from paddock.domain.comparison.record import Comparison
from paddock.domain.contest.manifest import Manifest
from paddock.domain.traffic.formats import GivenWorkload, as_workload
from paddock.judge.deciding import decide, next_launch
from paddock.judge.evidence import Launch, Reference, completed
from paddock.judge.measuring.replay import Patience
from paddock.judge.measuring.rig import Rig
from paddock.judge.verdict import Verdict
from paddock.services.comparing.rules import NAME
from paddock.services.comparing.servers import Running
from paddock.services.comparing.sides import Built
from paddock.services.platform import Platform
from paddock.services.trials.keeping import findings

log = logging.getLogger("paddock")

# In seconds. Two URLs need no starts, and their requests may cost money.
BUDGET_S, BUDGET_FOR_URLS_S = 600, 180
# Where starts are slow, the budget is this many of them: about four launches.
BUDGET_IN_STARTS = 16
KNOWN = " or ".join(each.title for each in SERVERS.values())


@dataclass(frozen=True)
class Options:
    """What `paddock compare` takes beside its two sides. `budget` is in seconds."""

    flags_a: str = ""
    flags_b: str = ""
    model: str | None = None
    workload: GivenWorkload | None = None
    rules: Path | None = None
    concurrency: Sequence[int] = ()
    margin: float = 0.05
    budget: float | None = None
    quick: bool = False
    profile: bool = False
    trust: bool = False
    label: str | None = None
    bisect: bool = False
    """Asks only whether B is slower by the margin, and so has no audit."""

    def command(self, a: str, b: str) -> str:
        words = ["paddock", NAME, a, b]
        for each in fields(self):
            if (value := getattr(self, each.name)) not in (each.default, None, [], ()):
                text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
                words += [f"--{each.name.replace('_', '-')}", *[text] * (value is not True)]
        return shlex.join([*words, *(as_workload(self.workload).options if self.workload else ())])


@dataclass
class Pairing:
    """With `cards`, each side has half of those GPUs, and the halves change hands at each launch."""

    guest: Platform
    rig: Rig
    cards: tuple[str, ...] = ()

    @property
    def manifest(self) -> Manifest:
        return cast("Manifest", self.rig.rules)

    @property
    def sides(self) -> list[Built | Running]:
        return cast("list[Built | Running]", [self.rig.baseline, self.rig.candidate])

    @property
    def built(self) -> list[Built]:
        return [side for side in self.sides if isinstance(side, Built)]

    def prepare(self, *, sizes: bool) -> Reference:
        """If it `sizes` the traffic, each side is then timed on a GPU for about as long as it takes to start."""
        reference = (rig := self.rig).prepare()
        if not (sizes and self.built and self.guest.site.has_gpus and rig.referee):
            return reference
        engine, began = rig.start_referee(), time.monotonic()
        for stretch in reference.stretches:
            rig.time({"baseline": engine}, stretch)
        wanted_s, usual = min(max(engine.lease.start_seconds or 0, 20), 120), self.manifest.workload
        factor = min(max(round(usual.stretch_factor * wanted_s / (time.monotonic() - began)), 1), 64)
        rig.rules = self.manifest.but(workload=usual.but(stretch_factor=factor))
        log.info("Each side will be timed on %s", self.manifest.summary)
        return reference if factor == usual.stretch_factor else rig.prepare()

    def measured(self, options: Options, *, is_proof: bool = False) -> tuple[Comparison, Reference]:
        """A search's proof keeps the size of its traffic, and goes on until the time saved is known to the margin."""
        rig, started, launches = self.rig, time.monotonic(), list[Launch]()
        is_same, last_s = self.sides[0].identity == self.sides[1].identity, 0.0
        is_thorough = not (options.quick or options.bisect or is_same)
        budget = (BUDGET_S if self.built else BUDGET_FOR_URLS_S) if options.budget is None else options.budget
        rig.patience = Patience(started + budget, budget / 2)

        def unless(verdict: Verdict, done: int) -> str | None:
            answer, score = answer_of(verdict, options.margin), verdict.score
            if self.cards and done % 2:
                return "each side must be timed on both sets of GPUs"
            if options.quick or not score or time.monotonic() + last_s > started + budget:
                return None
            if verdict.unfounded:
                return verdict.unfounded if verdict.unfounded in verdict.doubts else None
            if options.bisect and score.low > -options.margin:
                return None
            if answer == "unclear":
                return f"the answer was unclear, at {score.low:+.1%} to {score.high:+.1%}"
            is_rough = score.high - score.low > 2 * options.margin and self.manifest.scoring.rule != "goodput"
            if is_proof and answer == "faster" and is_rough:
                return f"the gain was known only to lie between {score.low:+.1%} and {score.high:+.1%}"
            return None if answer == "slower" else next(iter(verdict.doubts), None)

        self._deal_cards(0)
        rig.candidate.begin()
        reference = self.prepare(sizes=not (is_proof or options.rules or options.quick))
        if options.budget is None and self.built and self.guest.site.has_gpus:
            budget = max(budget, BUDGET_IN_STARTS * (rig.start_referee().lease.start_seconds or 0))
            rig.patience = Patience(started + budget, budget / 2)
        while why := next_launch(launches, reference, self.manifest, unless):
            self._deal_cards(len(launches))
            begun, thorough = time.monotonic(), is_thorough and not completed(launches)
            audit = rig.seed if thorough and rig.referee else ""
            launches.append(last := rig.launch(reference, launches, why, thorough=thorough, audit=audit))
            last_s = time.monotonic() - begun - (last.probes.seconds if last.probes else 0)
        result = self.result(launches, reference, options).but(seconds=time.monotonic() - started)
        if result.verdict == "unclear" and not options.quick and time.monotonic() + last_s > started + budget:
            spent = f"the budget of {math.ceil(budget):g} s is spent. Raise --budget to measure for longer"
            result = result.but(notes=(*result.notes, spent))
        return result, reference

    def _deal_cards(self, launch: int) -> None:
        if half := len(self.cards) // 2:
            halves = [self.cards[:half], self.cards[half:]][:: -1 if launch % 2 else 1]
            a, b = (
                replace(s, cards=own[: s.campaign.manifest.engine.gpus])
                for s, own in zip(self.built, halves, strict=True)
            )
            self.rig.baseline, self.rig.referee, self.rig.candidate = a, a, b

    def result(self, launches: Sequence[Launch], reference: Reference, options: Options) -> Comparison:
        rig, manifest, sides = self.rig, self.manifest, self.sides
        keys = [rig.host.objects.save(launch) for launch in launches]
        found = findings(decide(launches, reference, manifest), launches, keys, manifest, rig.seed)
        if options.quick and found["verdict"] != "wrong":
            found["reason"] = f"Rough answer: {found['reason']}"
        if found["score"] and len(self.built) < 2:
            found["score"] = found["score"].but(covers_launch_variation=False)
        found["notes"] = [*_notes(sides, launches, options), *found["notes"]]
        if self.built and not self.guest.site.has_gpus and has_gpus():
            found["notes"].append('it ran on the CPU. For this machine\'s GPUs, set profile = "cuda" in paddock.toml')
        model = f"{manifest.model.repo} at {manifest.model.revision}"
        return Comparison(
            id="",
            kind="compare",
            at=now(),
            rough=options.quick,
            label=options.label,
            **found,
            a=sides[0].described,
            b=sides[1].described.but(log=launches[-1].log if launches and isinstance(sides[1], Built) else None),
            model=rig.model.model if isinstance(rig.model, Running) else model,
            command=options.command(sides[0].name, sides[1].name),
            hardware=reference.hardware if self.built else None,
            gpu_model=reference.placement.gpu_model,
        ).with_launches(launches)


def _notes(sides: Sequence[Built | Running], launches: Sequence[Launch], options: Options) -> Iterator[str]:
    servers = [side for side in sides if isinstance(side, Running)]
    if lacking := next((each for each in servers if each.lacks), None):
        pairs = [pair for launch in launches for pair in launch.pairs if not pair.question.sampling.temperature]
        same = sum(pair.baseline.said == pair.candidate.said for pair in pairs)
        yield f"no reply's tokens were checked, since {lacking.name} is not {KNOWN}: {lacking.lacks}"
        yield from [f"{same} of {len(pairs)} greedy replies were the same on both sides"] * bool(pairs)
    elif options.bisect:
        yield "there was no audit, since this is a step of a bisection"
    elif options.quick:
        yield "this is a rough answer, from one launch and with no audit. Leave out --quick before you rely on it"
    elif sides[0].identity == sides[1].identity:
        yield "there was no audit, since both sides are the very same engine"
    if servers:
        yield "a URL is not frozen or started again, so its other load, and the luck of its launch, count too"
    a, b = ({word.split("=")[0].split()[0] for word in side.described.words} for side in sides)
    if not servers and a - b and sides[0].server is sides[1].server:
        yield f"B lacks {', '.join(sorted(a - b))}, which A has. Flags for both sides go in --flags-a and in --flags-b"
