"""What is kept of a comparison."""

import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from paddock.domain.checks import Check
from paddock.domain.comparison.answer import Answer
from paddock.domain.comparison.profile import Profile
from paddock.domain.comparison.search import Tuning
from paddock.domain.contest.manifest import Manifest
from paddock.domain.engine import SERVER_NAMES, Baseline, Hardware
from paddock.domain.frozen import Frozen
from paddock.domain.memory import GIB
from paddock.domain.overrides import group_flags
from paddock.judge.audit.findings import Behaviour
from paddock.judge.evidence import Launch, Role
from paddock.judge.latency import MEASURES
from paddock.judge.verdict import LevelResult, Score

PERCENTILES = (10, 25, 50, 75, 90, 99)
Kind = Literal["compare", "try", "verdict", "tune"]


class Side(Frozen):
    """`name` is as it was given, and `settings` are all its variables and flags. A URL has only a name.

    Its release stands under its engine's name, and a checkout has a `commit`. `resolved` are the settings that its
    engine reported.
    """

    name: str
    vllm: Baseline | None = None
    sglang: Baseline | None = None
    commit: str | None = None
    changed_files: tuple[str, ...] = ()
    settings: str = ""
    image_digest: str | None = None
    log: str | None = None
    resolved: dict[str, str] = Field(default_factory=dict)
    peak_memory_gib: float | None = None

    @property
    def release(self) -> Baseline | None:
        return next(filter(None, (getattr(self, name) for name in SERVER_NAMES)), None)

    @property
    def words(self) -> list[str]:
        """Each variable, and each flag with its values."""
        words = shlex.split(self.settings)
        return [*takewhile(lambda word: not word.startswith("-"), words), *map(shlex.join, group_flags(words))]


class Evidence(Frozen):
    """One launch of B, and `why` it was made. The hashes are of stored objects. `lines` are those of its prompts."""

    why: str
    launch: str
    lines: tuple[int | None, ...]
    seed: str | None = None
    reference: str | None = None
    forcing: str | None = None


class Latencies(Frozen):
    """Each side's milliseconds, at `PERCENTILES`."""

    measure: str
    a: tuple[float, ...]
    b: tuple[float, ...]


class Comparison(Frozen):
    """`score` is the share of A's time that B saves, or by the rule `goodput` its gain. `reason` is one sentence.

    `sent` says how many requests were `as_logged`, and what was changed in the rest.
    `notes` say what was not checked, and what else a reader should know. A `rough` answer has had no audit. `judge`
    is the version that measured it. Logs and traces are stored by their hashes, and shown by where they are.
    """

    id: str
    kind: Kind
    at: datetime
    verdict: Answer
    reason: str
    sent: str | None = None
    as_logged: int | None = None
    rough: bool = False
    label: str | None = None
    score: Score | None = None
    margin: float
    notes: tuple[str, ...] = ()
    a: Side
    b: Side
    model: str
    timed_on: str
    levels: tuple[LevelResult, ...] = ()
    latencies: tuple[Latencies, ...] = ()
    checks: tuple[Check, ...] = ()
    audit: tuple[Behaviour, ...] = ()
    profile: Profile | None = None
    command: str
    paddock: str
    hardware: Hardware | None = None
    gpu_model: str | None = None
    seconds: float | None = None
    launches: tuple[Evidence, ...] = ()
    rules: Manifest
    judge: int = 1
    tuning: Tuning | None = None

    @property
    def title(self) -> str:
        """The two sides, each with the settings that the other lacks."""
        a, b = (side.words for side in (self.a, self.b))
        names = [
            " with ".join(filter(None, [side.name, " ".join(each for each in own if each not in other)]))
            for side, own, other in ((self.b, b, a), (self.a, a, b))
        ]
        return f"{names[0]} (B) against {names[1]} (A)"

    def with_launches(self, launches: Sequence[Launch]) -> Self:
        """With what each side's engine showed of itself."""

        def shown(side: Side, role: Role) -> Side:
            peak = max((each.peak_memory.get(role, 0) for each in launches), default=0) / GIB
            resolved = next((each.resolved[role] for each in launches if role in each.resolved), {})
            return side.but(resolved=resolved, peak_memory_gib=peak or None)

        return self.but(a=shown(self.a, "baseline"), b=shown(self.b, "candidate"))

    def with_files(self, place: Callable[[str], str]) -> Self:
        """With each log and trace named by `place`, which is given its hash."""

        def moved(name: str | None) -> str | None:
            # A stored record may hold the path or the URL that an object had.
            return name and place(name.replace("/", "")[-64:])

        traces = self.profile and {name: moved(getattr(self.profile, name)) for name in ("a_trace", "b_trace")}
        return self.but(
            a=self.a.but(log=moved(self.a.log)),
            b=self.b.but(log=moved(self.b.log)),
            profile=self.profile and traces and self.profile.but(**traces),
        )


def latencies_of(launches: Sequence[Launch]) -> tuple[Latencies, ...]:
    pairs, found = [pair for launch in launches for pair in launch.pairs], []
    for name, (_, samples_of) in MEASURES.items():
        sides = [[ms for pair in pairs for ms in samples_of(getattr(pair, s))] for s in ("baseline", "candidate")]
        if all(sides):
            a, b = (np.percentile(samples, PERCENTILES).tolist() for samples in sides)
            found.append(Latencies(measure=name, a=a, b=b))
    return tuple(found)


def findings_of(checks: Sequence[Check]) -> dict[str, Any]:
    """A comparison's `checks` and `audit`, from those of all its launches. A failure stands for its check."""
    by_name = {check.name: check for check in sorted(checks, key=lambda check: not check.passed)}
    audit = by_name["audit"].evidence["behaviours"] if "audit" in by_name else ()
    shown = (
        each.but(evidence={k: v for k, v in each.evidence.items() if k != "behaviours"}) for each in by_name.values()
    )
    return {"checks": tuple(shown), "audit": audit}


def warnings_of(checks: Sequence[Check]) -> list[str]:
    return list(dict.fromkeys(check.evidence["warning"] for check in checks if "warning" in check.evidence))
