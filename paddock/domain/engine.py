"""Which release an engine runs, with which settings, and where. Both tracks use these."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from paddock.domain.frozen import Frozen, Sha256

Version = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9a-z]+)+$")]
EngineProfile = Literal["cpu", "cuda"]
MAX_STOP_STRINGS = 16
# The platform sets these, or they would run code from a model's repository. Each kind of engine has further ones.
RESERVED_FLAGS = frozenset(
    {"--model", "--served-model-name", "--host", "--port", "--api-key", "--config", "--trust-remote-code"}
)
# They say where an engine's code and devices are.
RESERVED_VARIABLES = frozenset(
    {"HOME", "PATH", "PYTHONPATH", "POD_IP", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "HF_HUB_OFFLINE"}
)
SERVER_NAMES = ("vllm", "sglang")
"""A baseline gives its release under one of these keys."""


def _not_reserved(flags: tuple[str, ...]) -> tuple[str, ...]:
    for flag in flags:
        if re.match(r"-[\w.-]+\s", flag):
            raise ValueError('Give a flag and its value as two items, as in ["--dtype", "float32"]')
        if (name := flag.split("=")[0].replace("_", "-")) == "--trust-remote-code":
            raise ValueError(f"Leave {flag} out. A model's own code is allowed by the setting remote_code")
        if name in RESERVED_FLAGS:
            raise ValueError(f"Paddock sets {flag} itself. Leave it out")
    return flags


def _settable(environment: dict[str, str]) -> dict[str, str]:
    for name, value in environment.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
            raise ValueError(f"{name!r} is not a variable's name, or its value holds a NUL")
        if name in RESERVED_VARIABLES:
            raise ValueError(f"Paddock sets {name} itself. Leave it out")
    return environment


Flags = Annotated[tuple[str, ...], AfterValidator(_not_reserved)]
Environment = Annotated[dict[str, str], AfterValidator(_settable)]


class Baseline(Frozen):
    """The engine that patches are for: a release, and for a checkout the `edits` by which it differs from that.

    A cluster runs `image`, which has it in the folder `site_packages`.
    """

    profile: EngineProfile = "cpu"
    vllm: Version | None = Field(default=None, exclude_if=lambda release: release is None)
    sglang: Version | None = Field(default=None, exclude_if=lambda release: release is None)
    torch: Version
    source_sha256: Sha256 | None = None
    edits: Sha256 | None = Field(default=None, exclude_if=lambda key: key is None)
    image: str | None = None
    site_packages: str = Field(default="/usr/local/lib/python3.12/dist-packages", pattern=r"^(/\w[\w.-]*)+$")

    @field_validator("image")
    @classmethod
    def _by_digest(cls, image: str | None) -> str | None:
        if image is not None and not re.fullmatch(r"[^@\s]+@sha256:[0-9a-f]{64}", image):
            raise ValueError("A tag can move. Give a digest, as in NAME@sha256:...")
        return image

    @model_validator(mode="after")
    def _one_engine(self) -> Self:
        if sum(getattr(self, name) is not None for name in SERVER_NAMES) != 1:
            raise ValueError(f"Give the release of one engine, as {' or as '.join(SERVER_NAMES)}")
        return self

    @property
    def server(self) -> str:
        return next(name for name in SERVER_NAMES if getattr(self, name))

    @property
    def release(self) -> str:
        return str(getattr(self, self.server))


class Engine(Frozen):
    """With `remote_code`, the model's own code runs too. It and `environment` are in no hash unless they are set."""

    flags: Flags = ()
    environment: Environment = Field(default_factory=dict, exclude_if=lambda given: not given)
    remote_code: bool = Field(default=False, exclude_if=lambda allowed: not allowed)
    gpus: int = Field(default=1, ge=1, le=16)
    max_model_len: int = Field(default=1024, ge=128)
    kv_cache_gib: int = Field(default=1, ge=1)
    memory_gib: float = Field(default=8, gt=0)
    max_threads: int = Field(default=1024, ge=64)
    start_timeout_s: float = Field(default=300, gt=0)
    request_timeout_s: float = Field(default=60, gt=0)


class Hardware(Frozen):
    """The machine whose CPU ran a round's engines."""

    node: str
    cpu_model: str | None
    cpu_cores: int


class Placement(Frozen):
    """Where an engine ran. Both are None on a CPU, and `gpu_model` on a node that is not labelled with it."""

    node: str | None = None
    gpu_model: str | None = None
