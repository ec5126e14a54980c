"""What is timed, and what a candidate is held to."""

from math import ceil
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, field_validator, model_validator

from paddock.domain.engine import Engine
from paddock.domain.frozen import Frozen
from paddock.domain.traffic.rules import TrafficRules
from paddock.judge.audit.findings import AuditRules
from paddock.judge.audit.rules import Tolerance
from paddock.judge.latency import latency

PEAK_MEMORY = ("peak_memory_gib", "peak_memory_ratio")
# One client shows a reply's latency, and this many saturate a CPU's engine.
USUAL_CLIENTS = (1, 32)
GPU_CLIENTS, GPU_STRETCH_FACTOR = (1, 32, 256), 8
# The requests of a stretch: at least this many in a closed loop, and 1.5 for each client; or this many by the clock.
LEAST_REQUESTS, REQUESTS_BY_THE_CLOCK = 8, 64


class Level(Frozen):
    """A load: a `concurrency` of clients, a `rate` in requests a second, or else a trace's own times.

    With a `tier`, it holds only the requests of that length.
    """

    concurrency: int | None = None
    rate: float | None = None
    tier: int | None = None

    @property
    def title(self) -> str:
        load = f"{self.rate:.3g} requests a second" if self.rate else "the trace's times"
        load = f"concurrency {self.concurrency}" if self.concurrency else load
        return f"{load}, prompts up to {self.tier} tokens" if self.tier else load


class Workload(Frozen):
    """`prompts_per_round` replaces the usual length of a launch's stretches, and is shared equally among them.

    `stretch_factor` multiplies that usual length.
    """

    private: bool = False
    prompts_per_round: int | None = Field(default=None, ge=1, le=10_000)
    stretch_factor: int = Field(default=1, ge=1, le=64, exclude_if=lambda factor: factor == 1)
    max_tokens: int = Field(default=32, ge=2)
    opening_tokens: int = Field(default=6, ge=0, le=64)


class Timing(Frozen):
    """`launches` is the fewest. Stored rules may call `slices` by the name `turns`, and `apart` by `bracketed`."""

    mode: Literal["auto", "slices", "apart", "turns", "bracketed"] = "auto"
    concurrency: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(default=USUAL_CLIENTS, min_length=1)
    launches: int = Field(default=1, ge=1, le=100)

    @field_validator("concurrency")
    @classmethod
    def _each_once_and_rising(cls, values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(values)))

    @property
    def chosen_mode(self) -> Literal["slices", "apart"] | None:
        return None if self.mode == "auto" else "slices" if self.mode in ("slices", "turns") else "apart"


class Ceilings(Frozen):
    """Any percentile of latency can be added, and peak memory. A name that ends in `_ratio` is to the baseline."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, PositiveFloat] = Field(init=False)

    p99_ttft_ratio: PositiveFloat | None = 2
    p99_itl_ratio: PositiveFloat | None = 2
    p99_ttft_ms: PositiveFloat | None = None
    p99_itl_ms: PositiveFloat | None = None

    @model_validator(mode="after")
    def _known(self) -> Self:
        for name, limit in self.model_dump(exclude_none=True).items():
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
    same_precision: bool = Field(default=False, exclude_if=lambda same: not same)


class Scoring(Frozen):
    """Stored rules may name `median_speedup`, which is scored as `time_saved`."""

    rule: Literal["time_saved", "completion_time", "goodput", "median_speedup"] = "time_saved"
    margin: float = Field(default=0.02, ge=0, lt=1)
    checked_requests: int = Field(default=60, ge=1, le=20_000)


class Rules(Frozen):
    """With no `audit` there is none, and the bars are absolute. With no `traffic`, its defaults hold."""

    workload: Workload = Workload()
    traffic: TrafficRules | None = None
    objectives: dict[str, PositiveFloat] = Field(default_factory=dict)
    engine: Engine = Engine()
    timing: Timing = Timing()
    ceilings: Ceilings = Ceilings()
    correctness: Bars = Bars()
    audit: AuditRules | None = None
    scoring: Scoring = Scoring()

    @field_validator("objectives")
    @classmethod
    def _in_milliseconds(cls, objectives: dict[str, float]) -> dict[str, float]:
        if ratios := [name for name in objectives if latency(name).is_ratio]:
            raise ValueError(f"{ratios[0]} belongs under [ceilings]. An objective is in milliseconds")
        return objectives

    @model_validator(mode="after")
    def _suits_its_rule(self) -> Self:
        rule, arrivals = self.scoring.rule, self.replay.arrivals
        has_clients = self.timing.concurrency not in ((1,), USUAL_CLIENTS)
        if rule == "goodput" and not self.objectives:
            raise ValueError("The rule goodput needs [objectives], such as p90_ttft_ms = 2000")
        if arrivals != "clients" and (rule == "completion_time" or has_clients):
            needing = "timing.concurrency" if has_clients else "The rule completion_time"
            raise ValueError(f'{needing} is for a closed loop, and traffic.arrivals is "{arrivals}"')
        if rule != "completion_time" and any(tier.weight != 1 for tier in self.replay.tiers):
            raise ValueError("Only the rule completion_time weighs traffic.tiers. Leave their weights out")
        return self

    @model_validator(mode="after")
    def _room_for_a_prompt(self) -> Self:
        # Checking a reply needs one position after it.
        if self.engine.max_model_len < (least := self.workload.opening_tokens + self.workload.max_tokens + 65):
            raise ValueError(f"engine.max_model_len must be at least {least}, to hold a prompt beside the reply")
        return self

    @property
    def replay(self) -> TrafficRules:
        return self.traffic or TrafficRules()

    @property
    def levels(self) -> list[Level]:
        """A launch has one stretch at each. Only `completion_time` gives each tier a stretch of its own."""
        replay = self.replay
        loads = [Level(rate=rate * replay.speed) for rate in replay.rates] or [Level()]
        if replay.arrivals == "clients":
            loads = [Level(concurrency=clients) for clients in self.timing.concurrency]
        tiers: list[int | None] = [tier.up_to for tier in replay.tiers if self.scoring.rule == "completion_time"]
        return [load.but(tier=tier) for load in loads for tier in tiers or [None]]

    def requests_at(self, level: Level) -> int:
        """The length of a level's stretch."""
        if stated := self.workload.prompts_per_round:
            return max(ceil(stated / len(self.levels)), level.concurrency or 1)
        usual = max(LEAST_REQUESTS, level.concurrency * 3 // 2) if level.concurrency else REQUESTS_BY_THE_CLOCK
        return usual * self.workload.stretch_factor

    def weight_of(self, level: Level) -> float:
        return next((tier.weight for tier in self.replay.tiers if tier.up_to == level.tier), 1)

    @property
    def summary(self) -> str:
        """What is timed and scored, in words."""
        replay, asked = self.replay, sum(map(self.requests_at, self.levels))
        loads = " and ".join(dict.fromkeys(level.but(tier=None).title for level in self.levels))
        altered = f", with a scale of {replay.scale:g} and a speed of {replay.speed:g}"
        altered *= (replay.scale, replay.speed) != (1, 1)
        rule = self.scoring.rule.replace("median_speedup", "time_saved")
        return (
            f"{'up to ' * (replay.arrivals == 'trace')}{asked} requests a launch, at {loads}{altered}, scored by {rule}"
        )

    @property
    def tolerance(self) -> Tolerance:
        bars, audit = self.correctness, self.audit or AuditRules()
        return Tolerance(bars.max_logit_gap, bars.max_mean_logit_gap, audit.temperature_tolerance)
