"""One launch of a comparison: the judge's own steps, with A as the baseline and the referee."""

import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from paddock.adapters.clock import now
from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.files import write_whole
from paddock.adapters.hub import Vocabulary
from paddock.adapters.load import closed_loop
from paddock.domain.checks import Check
from paddock.domain.comparison.record import Evidence
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Draw, Forcing, Launch, Reference
from paddock.domain.contest.records import Campaign
from paddock.domain.contest.verdict import decide, needs_forcing
from paddock.domain.contest.windows import draw_round
from paddock.domain.frozen import sha256
from paddock.domain.overrides import Overrides
from paddock.domain.workload import Pool
from paddock.services.comparing.rules import NAME
from paddock.services.comparing.servers import Running, time_servers
from paddock.services.comparing.sides import Built
from paddock.services.contest.audit import audit_setup
from paddock.services.contest.engines import baseline_faults, baseline_owner
from paddock.services.contest.memory import can_start_together
from paddock.services.contest.referee import answer_prompts, force_replies
from paddock.services.contest.timing import Rig
from paddock.services.platform import Platform

_UNASKED = Reference(questions=(), stop_questions=(), warm_up_tokens=(), vocab_size=0)


@dataclass(kw_only=True)
class Sides(Rig):
    """The judge's rig, whose engines are any two."""

    a: Built | Running
    b: Built | Running

    @property
    def owner(self) -> str:
        return f"{self.round_id}/B"

    def baseline(self) -> Engine:
        with baseline_faults():
            return self.a.start(baseline_owner(self.round_id), self.reference.placement)

    def referee(self) -> Engine:
        return self.baseline()

    def candidate(self) -> Engine:
        return self.b.start(self.owner, self.reference.placement)

    def with_flags(self, added: Overrides) -> Self:
        return replace(self, a=self.a.with_flags(added), b=self.b.with_flags(added))


@dataclass(frozen=True)
class Measured:
    launch: Launch
    evidence: Evidence
    checks: tuple[Check, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def fault(self) -> str | None:
        return next((check.reason for check in self.checks if not check.passed), None)


@dataclass
class Launches:
    """`model` stands for the manifest's where that is not known. With `timed_only`, both sides are URLs."""

    platform: Platform
    manifest: Manifest
    pool: Pool
    a: Built | Running
    b: Built | Running
    model: Vocabulary | None = None
    timed_only: bool = False
    a_log: str = field(default="", init=False)
    _drawn: Draw | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        # A warm engine is taken up again only if it is the very same.
        self._key = sha256(repr(self.a.identity).encode())[:8]
        unopened = Campaign(name=NAME, manifest=self.manifest, manifest_hash="", baseline_image="", opened_at=now())
        self.rig = Sides(self.platform, unopened, f"{NAME}-{self._key}", None, _UNASKED, a=self.a, b=self.b)

    @property
    def a_owner(self) -> str:
        return baseline_owner(self.rig.round_id)

    def measure(self, number: int, why: str, *, audits: bool, reuses: bool) -> Measured:
        """Launches both sides, and times them on a fresh draw. If it `reuses`, a warm A and its last answers serve."""
        manifest, rig, objects = self.manifest, self.rig, self.platform.objects
        drawn = self._draw(reuses)
        if self.timed_only:
            assert isinstance(self.a, Running) and isinstance(self.b, Running)
            launch = time_servers(self.a, self.b, manifest, drawn, manifest.model.repo).but(attempt=number)
            lines = drawn.lines[: len(launch.pairs)]
            return Measured(launch, Evidence(why=why, launch=objects.save(launch), lines=lines, seed=drawn.seed))
        if not reuses:
            rig.stop("baseline")
        if failure := self._start_both():
            launch = rig.failed_start(number, failure)
            return Measured(launch, Evidence(why=why, launch=objects.save(launch), lines=()))
        rig.reference = reference = self._reference(drawn, reuses)
        setup = audit_setup(manifest, drawn, reference, "") if audits else None
        launch = rig.launch(number, range(len(reference.questions)), audit=setup)
        evidence = Evidence(
            why=why,
            launch=objects.save(launch),
            lines=drawn.lines[: len(launch.pairs)],
            seed=drawn.seed,
            reference=objects.save(reference),
        )
        if launch.failure:
            return Measured(launch, evidence)
        forcing = Forcing()
        if needs_forcing([launch], reference):
            forcing = force_replies(referee := rig.referee(), [launch], reference, manifest)
            self.a_log = referee.log()
        verdict = decide([launch], reference, forcing, manifest)
        # A ceiling is a contest's rule, and counts only over several launches.
        checks = tuple(check for check in verdict.checks if check.name != "ceilings")
        return Measured(launch, evidence.but(forcing=objects.save(forcing)), checks, verdict.warnings)

    def _draw(self, reuses: bool) -> Draw:
        # The same seed gives the same draw, to which the kept answers belong.
        seed = sha256(self.manifest.canonical()) if reuses else secrets.token_hex(32)
        self._drawn = draw_round(self.pool, self.manifest, self.manifest.workload.prompts_per_round, seed, self._drawn)
        return self._drawn

    def _reference(self, drawn: Draw, reuses: bool) -> Reference:
        if reuses and (file := self._kept_answers(drawn)).exists():
            return Reference.model_validate_json(file.read_bytes())
        reference = answer_prompts(self.platform, self.rig.referee(), self.manifest, drawn, self.model)
        if reuses:
            write_whole(self._kept_answers(drawn), reference.canonical())
        return reference

    def _kept_answers(self, drawn: Draw) -> Path:
        return self.platform.home.root / "answers" / f"{self._key}-{sha256(drawn.canonical())[:16]}.json"

    def _start_both(self) -> FailedStart | None:
        """Starts them at once, where a CPU's memory holds both. Nothing is timed meanwhile."""
        platform, built = self.platform, [side for side in (self.a, self.b) if isinstance(side, Built)]
        if len(built) < 2 or not can_start_together(platform, *(side.campaign.manifest for side in built)):
            return None
        try:
            closed_loop(lambda start: start(), [self.rig.baseline, self.rig.candidate], platform.site.starts_at_once(2))
        except FailedStart as failure:
            return failure
        return None
