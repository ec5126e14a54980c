"""The arena's engines: unpatched vLLM, one for each set of weights."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from typing import TYPE_CHECKING

import sqlalchemy as sa

from paddock.adapters.building.build import Build
from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.launcher import EngineSpec, FailedStart
from paddock.adapters.engines.server import flag_number, unless_set
from paddock.adapters.ledger import arenas, models, reservations
from paddock.adapters.load import closed_loop
from paddock.adapters.locks import Device
from paddock.adapters.servers import USUAL
from paddock.domain.arena import capacity
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.records import Role
from paddock.domain.errors import Busy, PlatformFault, Refused
from paddock.domain.memory import MemoryPlan
from paddock.services.arena.progress import record
from paddock.services.devices import devices_of_model
from paddock.services.platform import Platform
from paddock.services.sites import RESERVED_GPU_GIB

if TYPE_CHECKING:
    from paddock.adapters.weights.store import Survey

log = logging.getLogger("paddock")

REQUEST_TIMEOUT_S, RESTART_SECONDS = 300, 60
CONTROL_MODEL = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
CONTROL_GIB = 3
_ON_DEMAND: tuple[Role, ...] = ("judge", "classifier")


class WillNotStart(PlatformFault):
    """Whose fault this is depends on whose weights they are."""

    def __init__(self, checkpoint: Checkpoint, failure: FailedStart) -> None:
        super().__init__(f"The engine of {checkpoint.repo} did not start, twice: {failure}.")
        self.checkpoint, self.log = checkpoint, failure.log


def limits(platform: Platform) -> capacity.Limits:
    """By the settings as they are now, so that a running portal follows a change."""
    return platform.site.arena_limits(platform.layout, platform.home.settings())


def limits_for_admission(platform: Platform, db: sa.Connection) -> capacity.Limits:
    """As `limits`, less what the arenas' judges and classifiers and an open round take of this machine's GPUs."""
    room = limits(platform)
    if room.gpus is None or room.whole_gpus:
        return room
    own = [arena.pinned[role] for arena in arenas.every(db) for role in _ON_DEMAND if role in arena.pinned]
    usable = room.gpus.count * room.gpus.room_gib + RESERVED_GPU_GIB
    memory = min(room.memory_gib, usable - room.memory_of(own))
    held = (hold for hold in reservations.every(db) if not hold.holder.startswith(capacity.SERVING))
    return replace(room, memory_gib=memory, lent_gib=sum(hold.gib or 0 for hold in held))


def engine_build(platform: Platform) -> Build:
    return USUAL.build(platform.home.cache, USUAL.releases.baseline().but(profile=platform.engine_profile))


def survey_model(platform: Platform, repo: str, revision: str, *, for_submitter: bool = False) -> "Survey":
    """A submitter gets only what the hub gives to anyone, and the repos that the operator has listed."""
    from paddock.adapters.weights.architectures import supported_architectures

    try:
        known = supported_architectures(engine_build(platform).source())
    except Refused as refusal:
        # The engine's source is the operator's, not the submitter's.
        raise PlatformFault(str(refusal)) from None
    settings = platform.home.settings()
    anonymous = for_submitter and not any(fnmatch(repo.lower(), each.lower()) for each in settings.portal.token_repos)
    return platform.weights.survey(
        repo, revision, known, with_code=settings.arena_engine.remote_code, anonymous=anonymous
    )


def require_room(platform: Platform, checkpoint: Checkpoint) -> MemoryPlan:
    """The plan of a model's engine, unless it could never fit."""
    if problem := (room := limits(platform)).never_holds([checkpoint]):
        raise Refused(problem, "model_repo")
    return room.plan(checkpoint)


def fetch_checkpoint(
    platform: Platform, repo: str, revision: str, *, to_quantize: bool = False, for_submitter: bool = False
) -> tuple[Checkpoint, int]:
    """With the bytes that had to be transferred."""
    survey = survey_model(platform, repo, revision, for_submitter=for_submitter)
    require_room(platform, survey.quantized() if to_quantize else survey.checkpoint)
    fetched = platform.weights.store(survey, for_good=not to_quantize or bool(survey.checkpoint.quantization))
    return fetched.checkpoint, fetched.transferred_bytes


def running_engine(platform: Platform, checkpoint: Checkpoint) -> Engine:
    """For a caller that shares the device or has it alone."""
    if (engine := platform.engines.running(capacity.owner_of(checkpoint), REQUEST_TIMEOUT_S)) is None:
        raise Busy(f"The engine of {checkpoint.repo} is not running. `paddock up` starts it.", RESTART_SECONDS)
    # A measurement that was killed leaves it frozen.
    engine.thaw()
    return engine


def not_running(platform: Platform, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    distinct = {capacity.owner_of(checkpoint): checkpoint for checkpoint in checkpoints}
    return [checkpoint for owner, checkpoint in distinct.items() if not platform.engines.running(owner, 0)]


def gpu_counts(platform: Platform, checkpoints: Sequence[Checkpoint]) -> dict[str, int]:
    """How many GPUs of each model their engines are on."""
    counts, room = Counter[str](), limits(platform)
    for checkpoint in {each.digest: each for each in checkpoints}.values() if platform.layout.arena else ():
        model = running_engine(platform, checkpoint).placement.gpu_model or "unknown"
        counts[model] += room.plan(checkpoint).gpus
    return dict(counts)


def start_engines(platform: Platform, checkpoints: Sequence[Checkpoint]) -> None:
    """For a caller that holds a claim. Engines that run already are kept."""
    if not (missing := not_running(platform, checkpoints)):
        return
    build = engine_build(platform)
    image = platform.site.arena_image(platform.registry, build)
    specs = {checkpoint.digest: _spec(platform, build, image, checkpoint) for checkpoint in missing}
    died = {c.digest: platform.engines.ending(capacity.owner_of(c)) for c in missing}

    def start(checkpoint: Checkpoint, tries: int = 2) -> None:
        try:
            with room_to_start(platform, (spec := specs[checkpoint.digest]).devices):
                platform.engines.start(spec).thaw()
        except FailedStart as failure:
            if tries == 1:
                _require_a_sound_platform(platform, spec)
                raise WillNotStart(checkpoint, failure) from None
            start(checkpoint, tries - 1)

    log.info("Starting %s", " and ".join(f"the engine {capacity.owner_of(checkpoint)}" for checkpoint in missing))
    closed_loop(start, missing, platform.site.starts_at_once(len(missing)))
    with platform.ledger.write() as db:
        for model in models.with_status(db, "deployed"):
            if causes := [died[c.digest] or "it was not running" for c in model.facts.served if c.digest in died]:
                record(db, model.id, "restarted", f"Its engine was started again: {causes[0]}.")


def _require_a_sound_platform(platform: Platform, failed: EngineSpec) -> None:
    """Starts a model that is known to work in the failed one's place. A fault that it has too is no submitter's."""
    usual = platform.site.arena_engine(platform.home.settings())
    if share := flag_number(failed.settings, *USUAL.flags.gpu_share):
        share = max(share, CONTROL_GIB / min(platform.layout.arena.values(), default=CONTROL_GIB))
    # With the engine's own limit, the sampler alone would need more than a small engine's share.
    usual = unless_set(unless_set(usual, USUAL.flags.max_sequences, 8), USUAL.flags.gpu_share, share and f"{share:.3f}")
    control = replace(
        failed,
        owner=f"{failed.owner}-control",
        model=lambda: platform.hub.weights(*CONTROL_MODEL).folder,
        model_key=CONTROL_MODEL[1],
        settings=usual,
        classifies=False,
        devices=failed.devices[:1],
    )
    try:
        with room_to_start(platform, control.devices):
            platform.engines.start(control)
    except (FailedStart, Refused) as failure:
        raise PlatformFault(
            f"No engine starts here, not even that of {CONTROL_MODEL[0]}: {failure}. Run `paddock doctor --engine`."
        ) from None
    finally:
        platform.engines.stop(control.owner)


@contextmanager
def room_to_start(platform: Platform, devices: Sequence[str]) -> Iterator[None]:
    """vLLM sizes its cache by the memory that a GPU has free, so two must not start on one together."""
    with ExitStack() as held:
        for name in sorted(devices) if platform.layout.arena else ():
            held.enter_context(platform.locks.held(f"{name}.start"))
            held.enter_context(Device(platform.locks, name).shared(wait=True))
        yield


def _require_trust(platform: Platform, checkpoint: Checkpoint) -> None:
    if (name := f"{checkpoint.repo}@{checkpoint.revision}") not in platform.home.settings().arena_engine.remote_code:
        raise PlatformFault(f"{name} has left arena_engine.remote_code. Put it back, or tear its models down.")
    if problem := platform.sandbox_problem:
        raise PlatformFault(f"The code of {name} needs a sandbox, and {problem}. See `paddock doctor`.")


def _spec(platform: Platform, build: Build, image: str, checkpoint: Checkpoint) -> EngineSpec:
    plan, layout, owner = limits(platform).plan(checkpoint), platform.layout, capacity.owner_of(checkpoint)
    classifies, usual = checkpoint.kind == "classify", platform.site.arena_engine(platform.home.settings())
    if checkpoint.has_code:
        _require_trust(platform, checkpoint)
    devices = devices_of_model(platform, owner, plan.total_gib, plan.gpus)
    share = plan.gib / min(layout.arena[name] for name in devices) if layout.arena and platform.site.local else None
    settings = USUAL.sized(usual, plan, share).but(
        remote_code=checkpoint.has_code,
        gpus=max(1, plan.gpus),
        max_model_len=plan.context,
        kv_cache_gib=max(1, int(plan.cache_gib)),
        memory_gib=max(usual.memory_gib, 2 * plan.total_gib),
        start_timeout_s=max(usual.start_timeout_s, 900),
        request_timeout_s=REQUEST_TIMEOUT_S,
    )
    return EngineSpec(
        owner=owner,
        server=USUAL,
        image_digest=image,
        host=build.host_files,
        model=lambda: platform.weights.folder(checkpoint),
        model_key=checkpoint.digest,
        settings=settings.but(flags=(*settings.flags, "--runner", "pooling")) if classifies else settings,
        sandboxed=platform.sandbox_problem is None,
        trusted=True,
        classifies=classifies,
        warm_up=(1,) if USUAL.compiles(settings, on_gpus=platform.site.has_gpus) and not classifies else (),
        devices=devices,
    )
