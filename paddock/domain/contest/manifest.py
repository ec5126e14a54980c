"""A campaign's rules. They are frozen and hashed when it opens."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, PositiveFloat, field_validator, model_validator

from paddock.domain.audit.findings import AuditRules
from paddock.domain.audit.rules import Tolerance
from paddock.domain.contest.chain import ChainRules
from paddock.domain.contest.latency import latency
from paddock.domain.contest.sealing import RevealRules
from paddock.domain.engine import Baseline, Engine
from paddock.domain.frozen import Frozen, Sha256
from paddock.domain.names import CompetitionName
from paddock.domain.overrides import AllowedSettings
from paddock.domain.patch.paths import Paths
from paddock.domain.traffic.rules import TrafficRules

# Below six values, no 95% interval for a median exists.
FEWEST_PASSES = 6
PEAK_MEMORY = ("peak_memory_gib", "peak_memory_ratio")


class WindowLevel(NamedTuple):
    """A window's clients, its rate, or 1 for a trace's own times; and its tier, if it holds only one."""

    load: float
    tier: int | None


class Promotion(Frozen):
    """A winner that the baseline includes. `files` holds its changes, and those of the winners that it stood on."""

    submission_id: str
    image_digest: str
    files: Sha256


class Model(Frozen):
    repo: str = Field(pattern=r"^[A-Za-z0-9][\w.-]*(/[A-Za-z0-9][\w.-]*)?$")
    revision: str = "main"


class Workload(Frozen):
    sha256: Sha256
    private: bool = False
    prompts_per_round: int = Field(default=12, ge=FEWEST_PASSES, le=10_000)
    max_tokens: int = Field(default=32, ge=2)
    opening_tokens: int = Field(default=6, ge=0, le=64)


class Timing(Frozen):
    mode: Literal["auto", "turns", "bracketed"] = "auto"
    concurrency: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(default=(1,), min_length=1)
    launches: int = Field(default=1, ge=1, le=100)
    looks: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(default=(0.25, 0.5), max_length=5)
    max_drift: float = Field(default=0.05, gt=0)

    @field_validator("concurrency", "looks")
    @classmethod
    def _each_once_and_rising(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(sorted(set(values)))

    @property
    def pass_size(self) -> int:
        """The prompts of one pass, which is one turn at each level of concurrency."""
        return sum(self.concurrency)


class Ceilings(Frozen):
    """Any percentile of latency can be added, and peak memory. A name that ends in `_ratio` is to the baseline."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, PositiveFloat] = Field(init=False)

    p99_ttft_ms: float = Field(default=2000, gt=0)
    p99_itl_ms: float = Field(default=50, gt=0)

    @model_validator(mode="after")
    def _known(self) -> Self:
        for name, limit in self.model_dump().items():
            is_ratio = name.endswith("ratio") if name in PEAK_MEMORY else latency(name).is_ratio
            if is_ratio and limit < 1:
                raise ValueError(f"{name} is {limit:g}, which the baseline itself would break. Give at least 1")
        return self


class Bars(Frozen):
    min_mean_logprob: float = Field(default=-4.0, lt=0)
    quantile: float = Field(default=0.001, ge=0, lt=1)
    min_quantile_logprob: float = Field(default=-12.0, lt=0)
    max_mean_logprob_drop: float = Field(default=1.5, gt=0)
    max_mean_logit_gap: float = Field(default=0.02, gt=0)
    max_logit_gap: float = Field(default=1.0, gt=0)
    max_logprob_error: float = Field(default=0.1, gt=0)


class Scoring(Frozen):
    rule: Literal["median_speedup", "completion_time", "goodput"] = "median_speedup"
    margin: float = Field(default=0.02, ge=0, lt=1)
    launch_sd: float | None = Field(default=None, ge=0, lt=1)
    # Not written while it is off, so that a campaign without it keeps its hash, and its decisions still verify.
    widen_to_spread: bool = Field(default=False, exclude_if=lambda is_on: not is_on)
    checked_requests: int = Field(default=60, ge=1, le=20_000)
    challengers_per_round: int = Field(default=8, ge=1)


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


def _section() -> Any:
    """An optional section, which changes no hash while it is left out."""
    return Field(default=None, exclude_if=lambda section: section is None)


class Manifest(Frozen):
    """`audit` is None in a campaign from before there was one. Its bars are then absolute, as it froze them.

    With `traffic`, it times windows of its workload's requests. Without, it times turns of greedy prompts. `settings`
    are the flags and variables that an entry may set.
    """

    name: CompetitionName
    deadline: datetime | None = None
    baseline: Baseline
    promoted: Promotion | None = None
    model: Model
    draft: Model | None = None
    workload: Workload
    traffic: TrafficRules | None = None
    objectives: dict[str, PositiveFloat] = Field(default_factory=dict)
    paths: Paths = Paths()
    engine: Engine = Engine()
    settings: AllowedSettings = Field(default_factory=dict, exclude_if=lambda allowed: not allowed)
    timing: Timing = Timing()
    ceilings: Ceilings = Ceilings()
    correctness: Bars = Bars()
    audit: AuditRules | None = None
    scoring: Scoring = Scoring()
    admission: Admission = Admission()
    reveal: RevealRules | None = _section()
    chain: ChainRules | None = _section()
    rewards: RewardRules | None = _section()
    publication: PublicationRules | None = _section()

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

    @field_validator("objectives")
    @classmethod
    def _in_milliseconds(cls, objectives: dict[str, float]) -> dict[str, float]:
        if ratios := [name for name in objectives if latency(name).is_ratio]:
            raise ValueError(f"{ratios[0]} belongs under [ceilings]. An objective is in milliseconds")
        return objectives

    @model_validator(mode="after")
    def _suits_its_rule(self) -> Self:
        rule, rules, clients = self.scoring.rule, self.traffic, self.timing.concurrency
        if rule == "goodput" and not self.objectives:
            raise ValueError("The rule goodput needs [objectives], such as p90_ttft_ms = 2000")
        if rules is None:
            if rule != "median_speedup":
                raise ValueError(f"The rule {rule} needs a [traffic] section")
        elif rules.arrivals != "clients" and (rule == "completion_time" or clients != (1,)):
            needing = "The rule completion_time" if clients == (1,) else "timing.concurrency"
            raise ValueError(f'{needing} is for a closed loop, and traffic.arrivals is "{rules.arrivals}"')
        elif clients[-1] > rules.window:
            raise ValueError(f"traffic.window is {rules.window}, too few requests for {clients[-1]} clients")
        elif rule != "completion_time" and any(tier.weight != 1 for tier in rules.tiers):
            raise ValueError("Only the rule completion_time weighs traffic.tiers. Leave their weights out")
        return self

    @model_validator(mode="after")
    def _can_fetch(self) -> Self:
        if self.chain and not (self.reveal and self.reveal.hosts):
            raise ValueError("[chain] needs reveal.hosts, since a commitment there names its patch by a URL")
        return self

    @model_validator(mode="after")
    def _room_for_a_prompt(self) -> Self:
        if self.prompt_room < 64:
            least = self.engine.max_model_len - self.prompt_room + 64
            raise ValueError(f"engine.max_model_len must be at least {least}, to hold a prompt beside the reply")
        return self

    @model_validator(mode="after")
    def _suits_its_profile(self) -> Self:
        if self.baseline.profile == "cpu":
            if self.engine.gpus > 1 or self.baseline.image:
                raise ValueError('engine.gpus and baseline.image need baseline.profile = "cuda"')
        elif self.timing.mode == "turns":
            raise ValueError('timing.mode cannot be "turns" on a GPU, where a frozen engine\'s kernels would run on')
        elif any(pattern.startswith("csrc/") for pattern in self.paths.allowed):
            raise ValueError("paths.allowed cannot hold csrc/ on a GPU, since only the CPU's kernels are rebuilt")
        return self

    @model_validator(mode="after")
    def _whole_passes(self) -> Self:
        size, prompts = self.turns.pass_size, self.workload.prompts_per_round
        passes = max(FEWEST_PASSES, self.timing.launches, -(-prompts // size))
        if prompts != passes * size:
            levels = "every level's window" if self.traffic else "timing.concurrency"
            raise ValueError(
                f"workload.prompts_per_round is {prompts}. Use {passes * size}: a pass through {levels} "
                f"takes {size}, and a round needs {FEWEST_PASSES} whole passes, and one for each of timing.launches"
            )
        return self

    @property
    def levels(self) -> list[WindowLevel]:
        """The windows of one pass. Only `completion_time` gives each tier windows of its own."""
        if (rules := self.traffic) is None:
            return []
        loads = self.timing.concurrency if rules.arrivals == "clients" else rules.rates or (1,)
        tiers: list[int | None] = [tier.up_to for tier in rules.tiers if self.scoring.rule == "completion_time"]
        return [WindowLevel(load, tier) for load in loads for tier in tiers or [None]]

    def level_of(self, window: int) -> WindowLevel:
        return (levels := self.levels)[window % len(levels)]

    def describe_load(self, load: float) -> dict[str, Any]:
        """A level's load as a `concurrency`, or as the `rate` that is really sent. A trace has neither."""
        rules = self.traffic or TrafficRules()
        return {
            "concurrency": int(load) if rules.arrivals == "clients" else None,
            "rate": load * rules.speed if rules.arrivals == "rate" else None,
        }

    @property
    def summary(self) -> str:
        """What is timed and scored, in words."""
        clients, asked = ", ".join(map(str, self.timing.concurrency)), self.workload.prompts_per_round
        if (rules := self.traffic) is None:
            longest = self.workload.max_tokens
            return f"{asked} greedy prompts a round, up to {longest} tokens each, at concurrency {clients}"
        rates = f"{', '.join(f'{rate:g}' for rate in rules.rates)} requests a second"
        load = {"clients": f"concurrency {clients}", "rate": rates, "trace": "the trace's times"}[rules.arrivals]
        return (
            f"{asked // rules.window} windows of {rules.window} requests a round, at {load}, "
            f"with a scale of {rules.scale:g} and a speed of {rules.speed:g}, scored by {self.scoring.rule}"
        )

    @property
    def turns(self) -> Timing:
        """The timing, with the number of requests in each turn of a pass as its `concurrency`."""
        return self.timing.but(concurrency=(self.traffic.window,) * len(self.levels)) if self.traffic else self.timing

    @property
    def tolerance(self) -> Tolerance:
        bars, audit = self.correctness, self.audit or AuditRules()
        return Tolerance(bars.max_logit_gap, bars.max_mean_logit_gap, audit.temperature_tolerance)

    @property
    def prompt_room(self) -> int:
        """The longest prompt, in tokens. Teacher-forcing needs one position after the reply."""
        return self.engine.max_model_len - self.workload.opening_tokens - self.workload.max_tokens - 1
