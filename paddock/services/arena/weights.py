"""From a model's name to weights in the store."""

from typing import Any

from paddock.adapters.engines.sandbox import sandbox_problem
from paddock.adapters.ledger import reservations
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.records import Model
from paddock.domain.arena.settings import is_stand_in
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.errors import PaddockError, Refused
from paddock.domain.memory import MemoryPlan
from paddock.services.arena.arenas import get_arena, own_model
from paddock.services.arena.engines import (
    engine_build,
    fetch_checkpoint,
    limits,
    require_room,
    room_to_start,
    survey_model,
)
from paddock.services.arena.progress import fail, get_model, learn, record
from paddock.services.platform import Platform

# It works on one matrix at a time.
QUANTIZER_GIB = 8


def fetch_weights(platform: Platform, model_id: str) -> Model:
    """Fetches and stores a model's weights, once. A model whose weights cannot be used fails here."""
    if (model := get_model(platform, model_id)).facts.weights or model.spec.url or model.status != "pending":
        return model
    try:
        spec, to_quantize = model.spec, bool(model.spec.quantization)
        weights, transferred = fetch_checkpoint(
            platform, spec.model_repo, spec.revision, to_quantize=to_quantize, for_submitter=not model.facts.by_operator
        )
        if to_quantize:
            weights = _quantized(platform, weights)
        roles = _roles(platform, model, weights)
    except Refused as refusal:
        return fail(platform, model_id, str(refusal))
    shown = {"repo", "revision", "digest", "architecture", "num_parameters", "size_bytes", "quantization"}
    evidence = {**weights.model_dump(include=shown, exclude_none=True), "transferred_bytes": transferred}
    evidence["memory"] = str(limits(platform).plan(weights))
    with platform.ledger.write() as db:
        learn(db, model_id, weights=weights, **roles)
        return record(db, model_id, "weights_stored", None, evidence)


def plan_submission(platform: Platform, spec: ModelSubmission) -> MemoryPlan | None:
    """The plan for a model that the operator is about to submit. One that could never fit is refused.

    None means that it needs no engine, or cannot be read now. Its run then tries again, and gives the cause.
    """
    if spec.url:
        return None
    try:
        survey = survey_model(platform, spec.model_repo, spec.revision)
        checkpoint = survey.quantized() if spec.quantization else survey.checkpoint
    except PaddockError:
        return None
    return require_room(platform, checkpoint)


def _quantized(platform: Platform, weights: Checkpoint) -> Checkpoint:
    """Uses the emptiest of the arena's GPUs here, if it has room. No engine starts on it meanwhile."""
    from paddock.adapters.weights.quantizer import quantize

    runtime = engine_build(platform).installed_runtime()
    with platform.ledger.read() as db:
        roomy = platform.layout.for_engine(QUANTIZER_GIB, reservations.every(db)) or ()
    gpus = [gpu for gpu in platform.gpus if gpu.uuid in roomy]
    with room_to_start(platform, [gpu.uuid for gpu in gpus]):
        return quantize(platform.weights, runtime, weights, sandboxed=sandbox_problem() is None, gpus=gpus)


def _roles(platform: Platform, model: Model, weights: Checkpoint) -> dict[str, Any]:
    spec, settings = model.spec, get_arena(platform, model.arena).settings
    if weights.kind == "classify":
        house = own_model(platform, model.arena, "house_model")
        return {"writer": house, "picker": weights, "picker_is_stand_in": is_stand_in(spec.model_repo)}
    limits(platform).check_reply_length(weights, spec.generation_params.max_output_tokens)
    if spec.generation_params.best_of == 1:
        return {"writer": weights}
    if spec.reward_model == "default":
        picker, stand_in = own_model(platform, model.arena, "reward_model"), settings.reward_model.is_stand_in
    else:
        picker = fetch_checkpoint(platform, spec.reward_model, "main", for_submitter=not model.facts.by_operator)[0]
        stand_in = is_stand_in(spec.reward_model)
    if picker.kind != "classify":
        raise Refused(
            f"reward_model must be a sequence-classification model, and {picker.repo} is a {picker.architecture}."
        )
    return {"writer": weights, "picker": picker, "picker_is_stand_in": stand_in}
