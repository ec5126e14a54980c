"""A campaign's rules. They are frozen and hashed when it opens."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from paddock.domain.contest.chain import ChainRules
from paddock.domain.contest.sealing import RevealRules
from paddock.domain.engine import Baseline
from paddock.domain.frozen import Frozen, Sha256
from paddock.domain.names import CompetitionName
from paddock.domain.overrides import AllowedSettings
from paddock.domain.patch.paths import Paths
from paddock.judge import rules


def _unless_none() -> Any:
    """A setting or a section that changes no hash while it is left out."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Promotion(Frozen):
    """A winner that the baseline includes. `files` holds its changes, and those of the winners that it stood on."""

    submission_id: str
    image_digest: str
    files: Sha256


class Model(Frozen):
    """A name on the hub, or a folder's absolute path. A folder's `revision` is a hash of its files."""

    repo: str = Field(pattern=r"^([A-Za-z0-9][\w.-]*(/[A-Za-z0-9][\w.-]*)?|/.+)$")
    revision: str = "main"

    @property
    def is_local(self) -> bool:
        return self.repo.startswith("/")


class Workload(rules.Workload):
    sha256: Sha256


class Timing(rules.Timing):
    """`most_launches` is a seat's budget. Only `first_judge` reads `looks` and `max_drift`."""

    most_launches: int = Field(default=6, ge=1, le=100)
    looks: tuple[float, ...] | None = _unless_none()
    max_drift: float | None = _unless_none()


class Scoring(rules.Scoring):
    """Only `first_judge` reads `launch_sd` and `widen_to_spread`."""

    allow_losses: bool = False
    challengers_per_round: int = Field(default=8, ge=1)
    launch_sd: float | None = None
    widen_to_spread: bool = Field(default=False, exclude_if=lambda is_on: not is_on)


class Admission(Frozen):
    attempts_per_submitter: int = Field(default=10, ge=1)
    signed: bool = False
    fee: Decimal | None = Field(default=None, gt=0, max_digits=38, decimal_places=18)

    @property
    def needs_signature(self) -> bool:
        """A payment is tied to its payer by the hotkey."""
        return self.signed or self.fee is not None


class RewardRules(Frozen):
    half_life_hours: float = Field(gt=0)


class PublicationRules(Frozen):
    after_hours: float = Field(ge=0, le=24 * 3650)


class Manifest(rules.Rules):
    """The judge's rules, and the contest's. `settings` are the flags and variables that an entry may set."""

    name: CompetitionName
    deadline: datetime | None = None
    baseline: Baseline
    promoted: Promotion | None = None
    model: Model
    draft: Model | None = None
    workload: Workload
    paths: Paths = Paths()
    settings: AllowedSettings = Field(default_factory=dict, exclude_if=lambda allowed: not allowed)
    timing: Timing = Timing()
    scoring: Scoring = Scoring()
    admission: Admission = Admission()
    reveal: RevealRules | None = _unless_none()
    chain: ChainRules | None = _unless_none()
    rewards: RewardRules | None = _unless_none()
    publication: PublicationRules | None = _unless_none()

    @field_validator("deadline", mode="before")
    @classmethod
    def _a_date_includes_its_day(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"\s*\d{4}-\d\d-\d\d\s*", value):
            value = date.fromisoformat(value.strip())
        elif value is not None and not re.match(r"\d{4}-\d\d-\d\d", str(value)):
            # pydantic would take a number such as 20300131 for seconds since 1970.
            raise ValueError("Write it as in 2030-01-31 or 2030-01-31T18:00:00Z")
        return datetime.combine(value, time(23, 59, 59), UTC) if type(value) is date else value

    @field_validator("deadline")
    @classmethod
    def _in_utc(cls, value: datetime | None) -> datetime | None:
        if value and value.tzinfo is None:
            raise ValueError("Give its time zone, as in 2030-01-31T18:00:00Z")
        try:
            return value.astimezone(UTC) if value else None
        except OverflowError:
            raise ValueError("It is out of range. Leave it out for a campaign with no deadline") from None

    @model_validator(mode="after")
    def _can_fetch(self) -> Self:
        if self.chain and not (self.reveal and self.reveal.hosts):
            raise ValueError("[chain] needs reveal.hosts, since a commitment there names its patch by a URL")
        return self

    @model_validator(mode="after")
    def _suits_its_profile(self) -> Self:
        if self.baseline.profile == "cpu":
            if self.engine.gpus > 1 or self.baseline.image:
                raise ValueError('engine.gpus and baseline.image need baseline.profile = "cuda"')
        elif self.timing.chosen_mode == "slices":
            raise ValueError('timing.mode cannot be "slices" on a GPU, where a frozen engine\'s kernels would run on')
        return self

    @property
    def meaning(self) -> tuple[str, str]:
        """What a lead will mean, and what it will not."""
        shown = [f"it beat its rival by over {self.scoring.margin:.1%} twice, on {self.summary}"]
        shown += [f"{self.scoring.checked_requests} of its replies were checked against the unpatched engine"]
        unshown = [f"it is faster on other traffic, loads or hardware, or with another model than {self.model.repo}"]
        for is_so, what in (
            (not self.scoring.allow_losses, "it loses clearly at none of these loads"),
            (self.audit, "it passed an audit of sampling, stops, the cache, structured output and any parsers"),
            (self.correctness.same_precision, "it keeps the baseline's precision"),
        ):
            (shown if is_so else unshown).append(what)
        return f"A lead means that {'; '.join(shown)}.", f"It does not mean that {'; or that '.join(unshown)}."
