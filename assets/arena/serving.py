"""The steps that need a model's engine, from its weights to its judged battles."""

from functools import partial

from dagster_project.assets.partitions import ACCELERATOR, models
from dagster_project.assets.sources import arena_settings, submitted_model, votes
from dagster_project.assets.step import ON_ENGINES, STORED, Report, step
from paddock.domain.arena.capacity import owner_of
from paddock.domain.arena.figures import stress_figures, throughput_3p7s
from paddock.domain.arena.leaderboard import public_record
from paddock.domain.checks import Check
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.deployment import check_stress, classify_replies, deploy_engine, profile_latency
from paddock.services.arena.judging import judge_battles
from paddock.services.arena.progress import get_model
from paddock.services.arena.weights import fetch_weights
from paddock.services.platform import Platform

WEIGHT_CHECKS = {"usable": "The repo holds safetensors of an architecture that vLLM serves, and they fit the device."}
ENGINE_CHECKS = {"runs": "The device can serve the model, and its engine answers a real request."}
STRESS_CHECKS = {"stress": "Every request of one check is answered in time."}

_on_engines = partial(step, uses=ON_ENGINES, kinds={"vllm"}, pool=ACCELERATOR)


@step(
    "arena/model_weights",
    models,
    deps=[arena_settings, submitted_model],
    uses=[*STORED, "hub"],
    checks=WEIGHT_CHECKS,
    kinds={"huggingface"},
    pool=ACCELERATOR,
)
def model_weights(platform: Platform, model_id: str) -> Report:
    """The model's files at a pinned revision, stored by content, and quantised if asked. A hosted model has none."""
    model = fetch_weights(platform, model_id)
    if model.spec.url:
        return Report({"hosted_as": model.spec.model_repo})
    if weights := model.facts.weights:
        metadata = weights.model_dump(mode="json", exclude={"files", "special_tokens", "labels", "footprint"})
        return Report(metadata, [Check(name="usable", passed=True)])
    return Report(checks=[Check(name="usable", passed=False, reason=model.reason)] if model.status == "failed" else [])


@_on_engines("arena/deployed_engine", models, deps=[model_weights], checks=ENGINE_CHECKS)
def deployed_engine(platform: Platform, model_id: str) -> Report:
    """The engines that write and pick the model's replies. While the device is full there are none."""
    if model := deploy_engine(platform, model_id):
        engines = {checkpoint.repo: owner_of(checkpoint) for checkpoint in model.facts.served}
        return Report({"engines": engines}, [Check(name="runs", passed=True)])
    model = get_model(platform, model_id)
    return Report(checks=[Check(name="runs", passed=False, reason=model.reason)] if model.status == "failed" else [])


@_on_engines("arena/stress_metrics", models, deps=[deployed_engine], checks=STRESS_CHECKS)
def stress_metrics(platform: Platform, model_id: str) -> Report:
    """Whole replies, one after another, with the device to themselves. Only a pass deploys the model."""
    if checks := check_stress(platform, model_id):
        last = checks[-1]
        figures = stress_figures([reply.seconds for reply in last.replies])
        metadata = {"checks": len(checks), "requests": len(last.replies), "failed": len(last.errors)}
        seconds = {"mean_s": figures.mean, **{f"p{at}_s": value for at, value in figures.percentiles.items()}}
        result = Check(name="stress", passed=not last.errors, reason=next(iter(last.errors), None))
        return Report({**metadata, **seconds}, [result])
    return Report()


@_on_engines("arena/latency_profile", models, deps=[stress_metrics])
def latency_profile(platform: Platform, model_id: str) -> Report:
    """Throughput and latency at several numbers of clients, on an engine that takes no other traffic."""
    if (facts := profile_latency(platform, model_id).facts).latencies:
        metadata = facts.model_dump(mode="json", include={"latencies", "gpu_counts"})
        return Report({**metadata, "throughput_3p7s": throughput_3p7s(facts.latencies)})
    return Report()


@_on_engines("arena/family_friendly_score", models, deps=[latency_profile])
def family_friendly_score(platform: Platform, model_id: str) -> Report:
    """The share of replies that the arena's classifier passes. It may take several runs, and the last reports it."""
    model = classify_replies(platform, model_id)
    settings = get_arena(platform, model.arena).settings
    if model.facts.classified >= settings.classifier.replies:
        record = public_record(model, settings)
        return Report({name: value for name, value in record.items() if name.startswith(("family_", "classifie"))})
    return Report()


@_on_engines("arena/judged_battles", None, deps=[stress_metrics, votes])
def judged_battles(platform: Platform, _: str) -> Report:
    """A batch of battles on which a model votes, for models that people have not voted on enough."""
    judged = judge_battles(platform)
    return Report({"battles": judged} if judged else None)
