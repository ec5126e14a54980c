"""What an engine is: the program that serves the model. Each has a folder in `adapters`, with one `Server`.

Nothing else names an engine. What is written here is what they have in common, as OpenAI's API and their flags have it.
"""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from paddock.adapters.building.build import Build
from paddock.adapters.building.releases import Releases
from paddock.domain.comparison.space import Space
from paddock.domain.engine import Baseline, EngineProfile
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.errors import Refused
from paddock.domain.memory import Demand, MemoryPlan
from paddock.domain.overrides import Overrides, group_flags
from paddock.domain.patch.tree import Edits, Tree
from paddock.domain.traffic.request import Chat

MODEL_NAME, CACHE = "model", ".cache"
# Where a campaign's draft model lies in its model's folder. A flag can name it as {draft}.
DRAFT = "draft"
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
Listen = Path | tuple[str, int]
"""A Unix socket, or a host and a port."""
Tokens = tuple[int, ...]
Request = tuple[str, dict[str, Any]]
"""A route and a body."""


class Running(Protocol):
    """An engine that is thawed."""

    def post(self, route: str, request: Mapping[str, Any], timeout_s: float | None = None) -> Any: ...

    def get(self, route: str) -> Any: ...

    def log(self) -> str: ...


class Rated(NamedTuple):
    """A greedy reply, the likeliest tokens at each place with their logprobs, and whether it ended by itself."""

    tokens: Tokens
    tops: list[dict[int, float]]
    ended: bool


class Facts(NamedTuple):
    """What an engine says of itself: its `resolved` settings, the most that it prefills at once, and its cache."""

    resolved: dict[str, str]
    step_tokens: int
    cache_tokens: int | None
    block_tokens: int | None
    model_runner: str | None = None


PROFILER_KEY = "paddock-profiler"
"""For an engine that profiles only with a key. It is no secret: nobody else can reach that engine."""


class FlagNames(NamedTuple):
    """Each setting that Paddock must know of, under all of its names. The first is the one that Paddock writes."""

    context: tuple[str, ...]
    tensor_parallel: tuple[str, ...]
    pipeline_parallel: tuple[str, ...]
    data_parallel: tuple[str, ...]
    max_sequences: tuple[str, ...]
    step_tokens: tuple[str, ...]
    gpu_share: tuple[str, ...]
    seed: tuple[str, ...]
    cached_tokens: tuple[str, ...]


class Server(ABC):
    releases: ClassVar[Releases]
    tree: ClassVar[Tree]
    builds: ClassVar[Mapping[EngineProfile, type[Build]]]
    flags: ClassVar[FlagNames]
    reserved: ClassVar[tuple[str, ...]]
    """Its further flags and variables that say where it listens, or where its model and caches are."""
    cpu_flags: ClassVar[tuple[str, ...]]
    takes_a_socket: ClassVar[bool]
    """Whether it can listen on a Unix socket. One that cannot opens ports, which only a sandbox keeps private."""
    profiler: ClassVar[Overrides]
    """Lets /start_profile record with torch's profiler, into the folder {run}."""
    profile_request: ClassVar[Mapping[str, Any]] = {}
    left_out: ClassVar[Mapping[str, str]] = {}
    """Packages that it requires and that its environment on a CPU lacks, with the reason."""
    ignores: ClassVar[Sequence[str]] = ()
    """Request fields of the audit that it does not know."""
    own_ways: ClassVar[Mapping[str, str]] = {}
    """Request fields that it takes otherwise than other engines do, and how."""

    @property
    def name(self) -> str:
        return self.releases.project

    @property
    def title(self) -> str:
        return self.releases.title

    def build(self, cache: Path, baseline: Baseline, edits: Edits | None = None) -> Build:
        return self.builds[baseline.profile](cache, baseline, edits)

    # Its command.

    @abstractmethod
    def arguments(self, settings: EngineSettings, model: Path, listen: Listen, *, on_gpus: bool) -> list[str]:
        """For `python -m`. It serves the model under `MODEL_NAME`, with `shared_arguments` among them."""

    @abstractmethod
    def environment(self, settings: EngineSettings, *, on_gpus: bool) -> dict[str, str]:
        """Its own variables. Whatever it compiles must go under `CACHE` in its home."""

    @abstractmethod
    def sized(self, settings: EngineSettings, plan: MemoryPlan, gpu_share: float | None) -> EngineSettings:
        """With the limits of its memory plan, and its share of a GPU, unless the operator has set those."""

    @abstractmethod
    def compiles(self, settings: EngineSettings, *, on_gpus: bool) -> bool:
        """Whether its first requests are slow."""

    @abstractmethod
    def space(self, gpus: int, *, shares_prefixes: bool, lossy: bool) -> Space:
        """The settings worth trying on so many GPUs, or on a CPU. Only `lossy` ones lower the precision."""

    def shared_arguments(self, settings: EngineSettings, model: Path) -> list[str]:
        demand = self.demand_of(settings, 1)
        words = [flag.replace("{draft}", str(model / DRAFT)) for flag in settings.flags]
        words += ["--served-model-name", MODEL_NAME, self.flags.context[0], str(settings.max_model_len)]
        if (width := settings.gpus // (demand.copies * demand.stages)) > 1:
            words += [self.flags.tensor_parallel[0], str(width)]
        return words + ["--trust-remote-code"] * settings.remote_code

    def usual(self, profile: EngineProfile) -> EngineSettings:
        if profile == "cuda":
            return EngineSettings(flags=(), memory_gib=64, max_threads=4096, start_timeout_s=1800)
        return EngineSettings(flags=self.cpu_flags)

    def for_the_judge(self, settings: EngineSettings) -> EngineSettings:
        """It reports cached tokens, and has a secret seed, so that the openings that it samples cannot be foreseen."""
        added = (self.flags.cached_tokens[0], self.flags.seed[0], str(secrets.randbits(31)))
        return settings.but(flags=(*settings.flags, *added))

    def require_settable(self, names: Sequence[str], source: object, *, by_entries: bool = False) -> None:
        """Refuses those of these flags and variables that Paddock sets itself."""
        own = {*self.reserved, *self.flags.context, *self.flags.tensor_parallel}
        if by_entries:
            own |= {*self.flags.seed, *self.flags.cached_tokens, *self.flags.data_parallel}
            own |= {*self.flags.pipeline_parallel}
        if taken := [name for name in names if name in own]:
            raise Refused(f"{source}: Paddock sets {taken[0]} itself. Leave it out.")

    def demand_of(self, settings: EngineSettings, concurrency: int) -> Demand:
        """What these flags ask of memory. Unless it is told otherwise, an engine loads float32 weights in 16 bits."""
        float_bytes, flags = 4 if flag_value(settings, "--dtype") in ("float", "float32") else 2, self.flags
        return Demand(
            context=settings.max_model_len,
            concurrency=concurrency,
            float_bytes=float_bytes,
            kv_bytes=1 if (flag_value(settings, "--kv-cache-dtype") or "").startswith("fp8") else float_bytes,
            max_sequences=int(flag_number(settings, *flags.max_sequences) or 0) or None,
            step_tokens=int(flag_number(settings, *flags.step_tokens) or 0) or None,
            cache_gib=settings.kv_cache_gib,
            offloaded_gib=flag_number(settings, "--cpu-offload-gb") or 0,
            quantized_on_load=bool(flag_value(settings, "--quantization", "-q")),
            copies=int(flag_number(settings, *flags.data_parallel) or 1),
            stages=int(flag_number(settings, *flags.pipeline_parallel) or 1),
        )

    # What it is asked.

    @abstractmethod
    def facts(self, engine: Running) -> Facts: ...

    def crashes_on(self, *, on_gpus: bool) -> dict[str, str]:
        """The request fields that would end it, each with the reason."""
        return {}

    def lacks(self, *, on_gpus: bool) -> dict[str, str]:
        """The request fields of the audit that it cannot take, each with the reason."""
        return {name: f"{self.title} has no field {name}" for name in self.ignores} | self.crashes_on(on_gpus=on_gpus)

    def in_its_words(self, route: str, body: Mapping[str, Any]) -> Request:
        """One of Paddock's own requests, under this engine's names for the fields."""
        return route, dict(body)

    @abstractmethod
    def chat_to_tokenize(self, *, answered: bool, continued: bool) -> dict[str, Any]:
        """The fields for /tokenize, where the last message is a whole reply, or the start of one, or neither."""

    @abstractmethod
    def detokenize(self, engine: Running, tokens: Tokens) -> str:
        """With the special tokens spelled."""

    @abstractmethod
    def rate(self, engine: Running, body: Mapping[str, Any], top: int, timeout_s: float) -> list[Rated]:
        """The greedy reply to a chat, or to each prompt of a completion, under any grammar's mask."""

    def greedy_request(self, prompt: Sequence[int] | str, max_tokens: int) -> Request:
        """For exactly this many tokens, streamed with their ids, and with no help from a cache."""
        return self.timed_request(prompt, (), max_tokens, {}, secrets.token_hex(16))

    def timed_request(
        self, prompt: Sequence[int] | str, chat: Chat, max_tokens: int, settings: Mapping[str, Any], salt: str
    ) -> Request:
        """As `greedy_request`, but it shares a prefix cache with those of its `salt`. A `chat` replaces the prompt."""
        # With special tokens, the text is all that the tokens spell, and can be checked against them.
        fields = {"max_tokens": max_tokens, "ignore_eos": True, "temperature": 0, "skip_special_tokens": False}
        if chat:
            is_begun = chat[-1]["role"] == "assistant"
            fields |= {"continue_final_message": is_begun, "add_generation_prompt": not is_begun}
        return self.logged_request(prompt, chat, fields | dict(settings), salt)

    def logged_request(self, prompt: Sequence[int] | str, chat: Chat, fields: Mapping[str, Any], salt: str) -> Request:
        """With these fields as they are, and only such others as leave its reply as it is."""
        route, asked = (CHAT, {"messages": chat}) if chat else (COMPLETIONS, {"prompt": prompt})
        # Requests that were logged with different salts still have caches of their own.
        own = {"return_token_ids": True, "cache_salt": f"{salt}{fields.get('cache_salt', '')}"}
        given = {name: value for name, value in fields.items() if name not in own}
        return route, {**asked, **given, **STREAMED, **self.in_its_words(route, own)[1]}


def flag_value(settings: EngineSettings, *names: str) -> str | None:
    """A flag's last value, which is the one that counts."""
    given = (words[1] for words in reversed(group_flags(settings.flags)) if words[0] in names and words[1:])
    return next(given, None)


def flag_number(settings: EngineSettings, *names: str) -> float | None:
    """8k is 8,000 and 8K is 8,192. What is no number is left for the engine to refuse."""
    found = re.fullmatch(r"(\d{0,9}\.?\d{1,9})([kK]?)", flag_value(settings, *names) or "")
    return float(found[1]) * {"": 1, "k": 1000, "K": 1024}[found[2]] if found else None


def unless_set(settings: EngineSettings, names: Sequence[str], value: object) -> EngineSettings:
    """With this value for the flag, if there is one and the flag has none."""
    if not value or flag_value(settings, *names):
        return settings
    return settings.but(flags=(*settings.flags, names[0], str(value)))
