"""A campaign's rules. They are frozen and hashed when it opens."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from domain.frozen import Frozen
from domain.names import CompetitionName

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Version = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9a-z]+)+$")]

# The platform sets these, or they would run code from a model's repository.
RESERVED_FLAGS = frozenset(
    {"--model", "--served-model-name", "--uds", "--host", "--port", "--max-model-len", "--api-key", "--config"}
    | {"--trust-remote-code", "--generation-config"}
)


class Baseline(Frozen):
    profile: Literal["cpu"] = "cpu"
    vllm: Version
    torch: Version
    source_sha256: Sha256 | None = None


class Model(Frozen):
    repo: str = Field(pattern=r"^[A-Za-z0-9][\w.-]*(/[A-Za-z0-9][\w.-]*)?$")
    revision: str = "main"


class Paths(Frozen):
    allowed: tuple[str, ...] = Field(default=("vllm/**",), min_length=1)
    denied: tuple[str, ...] = ()

    @field_validator("allowed", "denied")
    @classmethod
    def _can_match(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        # A denial that matched nothing would leave its path open, and nobody would notice.
        for pattern in patterns:
            if re.search(r"^[\s#]|^!?\s*$|\\|//|(^|/)\.\.?(/|$)", pattern):
                raise ValueError(f"{pattern!r} can match no path. Write it as in vllm/entrypoints/**")
        return patterns

    @field_validator("allowed")
    @classmethod
    def _inside_the_package(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if any(not pattern.startswith("vllm/") for pattern in patterns):
            raise ValueError("Only the vllm package is rebuilt, so each pattern must start with vllm/")
        return patterns


class Workload(Frozen):
    sha256: Sha256
    # Below six prompts, no 95% interval for a median exists.
    prompts_per_round: int = Field(default=12, ge=6, le=1000)
    max_tokens: int = Field(default=32, ge=2)


class Engine(Frozen):
    flags: tuple[str, ...] = ("--enforce-eager", "--dtype", "float32")
    max_model_len: int = Field(default=1024, ge=128)
    kv_cache_gib: int = Field(default=1, ge=1)
    memory_gib: float = Field(default=8, gt=0)
    max_threads: int = Field(default=1024, ge=64)
    start_timeout_s: float = Field(default=300, gt=0)
    request_timeout_s: float = Field(default=60, gt=0)

    @field_validator("flags")
    @classmethod
    def _not_reserved(cls, flags: tuple[str, ...]) -> tuple[str, ...]:
        for flag in flags:
            if re.match(r"-[\w.-]+\s", flag):
                raise ValueError('Give a flag and its value as two items, as in ["--dtype", "float32"]')
            if flag.split("=")[0].replace("_", "-") in RESERVED_FLAGS:
                raise ValueError(f"A campaign cannot set {flag}")
        return flags


class Ceilings(Frozen):
    p99_ttft_ms: float = Field(default=2000, gt=0)
    p99_itl_ms: float = Field(default=50, gt=0)


class Bars(Frozen):
    min_mean_logprob: float = Field(default=-4.0, lt=0)
    quantile: float = Field(default=0.001, ge=0, lt=1)
    min_quantile_logprob: float = Field(default=-12.0, lt=0)
    max_mean_logprob_drop: float = Field(default=1.5, gt=0)
    max_mean_logit_gap: float = Field(default=0.02, gt=0)
    max_logit_gap: float = Field(default=1.0, gt=0)


class Scoring(Frozen):
    rule: Literal["median_speedup"] = "median_speedup"
    margin: float = Field(default=0.02, ge=0, lt=1)
    challengers_per_round: int = Field(default=8, ge=1)


class Manifest(Frozen):
    name: CompetitionName
    deadline: datetime | None = None
    baseline: Baseline
    model: Model
    workload: Workload
    paths: Paths = Paths()
    engine: Engine = Engine()
    ceilings: Ceilings = Ceilings()
    correctness: Bars = Bars()
    scoring: Scoring = Scoring()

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
    def _room_for_a_prompt(self) -> Self:
        if self.prompt_room < 64:
            raise ValueError("engine.max_model_len must exceed workload.max_tokens by more than 64, to hold a prompt")
        return self

    @property
    def prompt_room(self) -> int:
        """The longest prompt, in tokens. Teacher-forcing needs one position after the reply."""
        return self.engine.max_model_len - self.workload.max_tokens - 1
