"""Opening an arena, and its own models and prompts."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.files import read_given
from paddock.adapters.ledger import arenas, models
from paddock.domain.arena.capacity import same_tensors
from paddock.domain.arena.checkpoint import Checkpoint, cpu_cannot_serve
from paddock.domain.arena.conversation import ChatRequest, from_messages
from paddock.domain.arena.records import Arena, Role
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.arena.submission import is_folder
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.domain.settings_file import read_toml, validate
from paddock.domain.workload import Pool
from paddock.services.arena.engines import fetch_checkpoint, limits
from paddock.services.platform import Platform

MAX_SETTINGS_BYTES = 1_000_000
BUNDLED_PROMPTS = Path(__file__).with_name("prompts.jsonl")
ROLES: tuple[Role, ...] = ("house_model", "reward_model", "judge", "classifier")


def read_settings(file: Path, name: str | None = None) -> tuple[ArenaSettings, list[Pool]]:
    """An arena's settings and prompts, checked without any download. Paths are relative to the file."""
    values = read_toml(read_given(file, MAX_SETTINGS_BYTES), str(file))
    sections: list[dict[str, Any]] = [values, *(values[role] for role in ROLES if isinstance(values.get(role), dict))]
    pools = []
    for section in sections:
        if isinstance(listed := section.get("prompts"), str):
            pools.append(_read_prompts(file.parent / listed))
            section["prompts"] = sha256(pools[-1].canonical())
        for key in ("repo", "model_repo"):
            if isinstance(section.get(key), str) and "url" not in section:
                section[key] = located(section[key], file)
    return validate(ArenaSettings, values if name is None else {**values, "name": name}, str(file)), pools


def located(repo: str, file: Path) -> str:
    """A hub name as it is, or a folder's whole path."""
    try:
        return str((file.parent / Path(repo).expanduser()).resolve()) if is_folder(repo) else repo
    except (RuntimeError, ValueError):
        raise Refused(f"{file}: {repo} is not a path on this machine.") from None


def create_arena(platform: Platform, settings: ArenaSettings, pools: list[Pool]) -> Arena:
    """Opens an arena, and fetches its own models. Its settings can be replaced until a model is submitted."""
    with platform.ledger.read() as db:
        existing = _replaceable(db, settings)
    if existing and existing.settings == settings:
        return existing
    named = [role for role in ROLES if role in settings.model_fields_set and getattr(settings, role)]
    if settings.judge and settings.judge.url is not None:
        named.remove("judge")
    pinned = {role: _fetch(platform, settings, role) for role in named}
    if "judge" in pinned and "reward_model" in pinned and same_tensors(pinned["judge"], pinned["reward_model"]):
        raise Refused("The judge has the reward model's weights, and would vote for its own picks. Name another.")
    for pool in pools:
        platform.objects.save(pool)
    with platform.ledger.write() as db:
        arena = _replaceable(db, settings) or Arena(name=settings.name, settings=settings, created_at=now())
        arenas.save(db, arena := arena.but(settings=settings, pinned=pinned))
    return arena


def get_arena(platform: Platform, name: str) -> Arena:
    with platform.ledger.read() as db:
        return arenas.get(db, name)


def list_arenas(platform: Platform) -> list[Arena]:
    with platform.ledger.read() as db:
        return arenas.every(db)


def own_model(platform: Platform, name: str, role: Role) -> Checkpoint:
    """The arena's own model for a role. A failure to fetch it is the platform's fault, and no submitter's."""
    if role not in (arena := get_arena(platform, name)).pinned:
        try:
            checkpoint = _fetch(platform, arena.settings, role)
        except Refused as refusal:
            raise PlatformFault(f"The arena {name} cannot get its {role}. {refusal}") from None
        with platform.ledger.write() as db:
            arena = arenas.get(db, name)
            arenas.save(db, arena := arena.but(pinned={role: checkpoint, **arena.pinned}))
    return arena.pinned[role]


def conversations(platform: Platform, stored: str | None) -> list[tuple[int, ChatRequest]]:
    """The conversations of a stored workload, or of the bundled one, each with its line number."""
    pool = platform.objects.load(Pool, stored) if stored else _read_prompts(BUNDLED_PROMPTS)
    return [(prompt.line, from_messages(prompt.messages)) for prompt in pool.prompts]


def _replaceable(db: sa.Connection, settings: ArenaSettings) -> Arena | None:
    existing = arenas.find(db, settings.name)
    if existing and existing.settings != settings and models.of_arena(db, settings.name):
        raise Refused(f"The arena {settings.name} has submissions, so its settings are frozen. Give another --name.")
    return existing


def _fetch(platform: Platform, settings: ArenaSettings, role: Role) -> Checkpoint:
    given = getattr(settings, role)
    repo, kind = (given.model_repo, "generate") if role == "house_model" else (given.repo, "classify")
    checkpoint = fetch_checkpoint(platform, repo, given.revision)[0]
    if role == "judge":
        if checkpoint.kind == "classify" and given.rubric:
            raise Refused(f"judge.rubric is for a chat model, and {repo} only gives scores. Leave it out.")
        if checkpoint.kind == "generate" and not checkpoint.has_chat_template:
            raise Refused(f"judge must be a chat or a sequence-classification model, and {repo} has no chat template.")
    elif checkpoint.kind != kind:
        wanted = "a model that writes text" if kind == "generate" else "a sequence-classification model"
        raise Refused(f"{role} must be {wanted}, and {repo} is a {checkpoint.architecture}.")
    if not platform.layout.arena and (problem := cpu_cannot_serve(checkpoint)):
        raise Refused(f"{role} is {repo}. {problem}")
    if role == "house_model":
        limits(platform).check_reply_length(checkpoint, given.generation_params.max_output_tokens)
    if role == "classifier":
        given.harms_among(checkpoint.labels)
    return checkpoint


def _read_prompts(file: Path) -> Pool:
    from paddock.services.traffic import read_prompts  # Its NumPy would slow every command that names an arena.

    return read_prompts(file)
