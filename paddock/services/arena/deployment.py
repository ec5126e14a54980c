"""A model's steps once its weights are stored: room, an engine, a stress check, a latency profile and classifying."""

import time
from contextlib import nullcontext
from itertools import cycle, islice, takewhile

from paddock.adapters.engines import control
from paddock.adapters.engines.engine import log_tail
from paddock.adapters.ledger import models
from paddock.adapters.load import closed_loop
from paddock.domain.arena import capacity
from paddock.domain.arena.checkpoint import cpu_cannot_serve
from paddock.domain.arena.figures import latency_of, stress_figures, throughput_3p7s
from paddock.domain.arena.records import ClassifiedBatch, ClassifiedReply, Model, StressCheck
from paddock.domain.arena.settings import Classifier
from paddock.domain.errors import PlatformFault
from paddock.services.arena.arenas import conversations, get_arena, own_model
from paddock.services.arena.engines import (
    WillNotStart,
    gpu_counts,
    limits_for_admission,
    not_running,
    running_engine,
    start_engines,
)
from paddock.services.arena.progress import fail, get_model, learn, record, set_status
from paddock.services.arena.replies import Responder
from paddock.services.exclusive_use import alone, sharing
from paddock.services.platform import Platform

BATCH = 16
# After this a run that classifies ends, so that other work has its turn. The plan then asks for another.
SLICE_SECONDS = 120


def deploy_engine(platform: Platform, model_id: str) -> Model | None:
    """Starts a model's engines, and returns it. None means that it failed, waits for room, or was withdrawn."""
    model = get_model(platform, model_id)
    if model.status == "pending" and (model.facts.weights or model.spec.url) and not model.facts.admitted:
        model = _admit(platform, model)
    if model.status == "inactive" or not capacity.holds_room(model):
        return None
    shared = not not_running(platform, model.facts.served)
    try:
        start_engines(platform, model.facts.served)
    except WillNotStart as failure:
        arenas_own = failure.checkpoint in get_arena(platform, model.arena).pinned.values()
        if model.status != "pending" or (arenas_own and failure.checkpoint != model.facts.weights):
            raise PlatformFault(f"{failure}\n{log_tail(failure.log)}") from None
        fail(platform, model_id, str(failure), {"log_tail": log_tail(failure.log)})
        return None
    with platform.ledger.write() as db:
        model = models.get(db, model_id)
        if model.status == "pending" and model.stage not in ("engine_ready", "stress_check"):
            engines = {checkpoint.repo: capacity.owner_of(checkpoint) for checkpoint in model.facts.served}
            model = record(db, model_id, "engine_ready", None, {"engines": engines, "already_running": shared})
    return model


def check_stress(platform: Platform, model_id: str) -> list[StressCheck]:
    """Repeats a model's stress check until it passes or has no tries left, and returns all its checks."""
    rules = get_arena(platform, get_model(platform, model_id).arena).settings
    prompts = list(islice(cycle(conversations(platform, rules.prompts)), rules.stress.requests))
    while get_model(platform, model_id).status == "pending" and (model := deploy_engine(platform, model_id)):
        with nullcontext() if model.spec.url else alone(platform, but=model.facts.served):
            responder = Responder(platform, model)
            wanted = takewhile(lambda _: get_model(platform, model_id).status == "pending", prompts)
            replies = tuple(responder.timed(prompt, rules.stress.timeout_s) for prompt in wanted)
        if len(replies) == len(prompts):
            _settle(platform, model, StressCheck(replies=replies), rules.stress.checks)
    return stress_checks(platform, get_model(platform, model_id))


def profile_latency(platform: Platform, model_id: str) -> Model:
    """A hosted model, whose replies are paid for, is neither profiled nor classified."""
    if (model := get_model(platform, model_id)).status != "deployed" or model.spec.url or model.facts.latencies:
        return model
    settings = get_arena(platform, model.arena).settings
    prompts, latencies = conversations(platform, settings.prompts), []
    start_engines(platform, model.facts.served)
    for clients in sorted(set(settings.profile.clients)):
        asked = list(islice(cycle(prompts), clients * settings.profile.requests_per_client))
        with alone(platform, but=model.facts.served):
            responder, started = Responder(platform, model), time.perf_counter()
            replies = closed_loop(responder.timed, asked, clients)
            elapsed = time.perf_counter() - started
        if error := next((reply.error for reply in replies if reply.error), None):
            raise PlatformFault(f"The latency profile of {model_id} failed at {clients} clients. {error}")
        latencies.append(latency_of(clients, [reply.seconds for reply in replies], elapsed))
    means = {str(latency.batch_size): latency.latency_mean for latency in latencies}
    gpus = gpu_counts(platform, model.facts.served)
    with platform.ledger.write() as db:
        learn(db, model_id, latencies=tuple(latencies), gpu_counts=gpus)
        return record(db, model_id, "profiled", None, {"mean_s": means, "throughput_3p7s": throughput_3p7s(latencies)})


def classify_replies(platform: Platform, model_id: str) -> Model:
    """Has the safety classifier score a model's replies, continuing from the last stored batch."""
    model = get_model(platform, model_id)
    rules, ends = get_arena(platform, model.arena).settings.classifier, time.monotonic() + SLICE_SECONDS
    if model.status != "deployed" or model.spec.url or model.facts.classified >= rules.replies:
        return model
    classifier, prompts = own_model(platform, model.arena, "classifier"), conversations(platform, rules.prompts)
    harms = rules.harms_among(classifier.labels)
    start_engines(platform, [*model.facts.served, classifier])
    responder, engine = Responder(platform, model), running_engine(platform, classifier)
    while True:
        done = model.facts.classified
        asked = [prompts[at % len(prompts)] for at in range(done, min(done + BATCH, rules.replies))]
        with sharing(platform, [*model.facts.served, classifier], wait=True):
            texts = closed_loop(lambda prompt: responder.reply(prompt[1]).model_output, asked, BATCH)
            rated = control.classify(engine, [text or "." for text in texts], logits=False)
        batch = []
        for (line, _), text, chances in zip(asked, texts, rated, strict=True):
            harm = max(chances[label] for label in harms)
            batch.append(ClassifiedReply(prompt_line=line, text=text, harm=harm, passed=harm < rules.threshold))
        model = _store(platform, model, ClassifiedBatch(replies=tuple(batch)), rules)
        if model.facts.classified >= rules.replies or model.status != "deployed" or time.monotonic() > ends:
            return model


def stress_checks(platform: Platform, model: Model) -> list[StressCheck]:
    return [platform.objects.load(StressCheck, stored) for stored in model.facts.stress_checks]


def waiting_for_room(platform: Platform) -> list[str]:
    with platform.ledger.read() as db:
        return [model.id for model in models.with_status(db, "pending") if model.facts.waiting]


def _admit(platform: Platform, model: Model) -> Model:
    with platform.ledger.read() as db:
        room = limits_for_admission(platform, db)
    on_a_cpu = () if platform.layout.arena else model.facts.served
    problems = [*map(cpu_cannot_serve, on_a_cpu), room.never_holds(model.facts.served)]
    if problem := next(filter(None, problems), None):
        return fail(platform, model.id, problem)
    with platform.ledger.write() as db:
        if (full := capacity.lack_of_room(model, models.with_status(db, *capacity.ACTIVE), room)) is None:
            return learn(db, model.id, admitted=True, waiting=False)
        if not model.facts.waiting:
            record(db, model.id, "waiting", full)
            models.save(db, models.get(db, model.id).but(reason=full))
        return learn(db, model.id, waiting=True)


def _settle(platform: Platform, model: Model, check: StressCheck, allowed: int) -> None:
    requests, errors = len(check.replies), check.errors
    figures = stress_figures([reply.seconds for reply in check.replies])
    evidence = {"requests": requests, "failed": len(errors), **figures.model_dump()}
    cause, private = errors[0] if errors else "", {}
    if errors and model.spec.url:
        # A reason is public, and neither the URL nor what its server said is.
        cause, private = "Its log has the cause.", {"log_tail": cause}
    reason = f"{len(errors)} of {requests} requests failed. {cause}" if errors else None
    stored = (*model.facts.stress_checks, platform.objects.save(check))
    with platform.ledger.write() as db:
        learn(db, model.id, stress_checks=stored)
        if record(db, model.id, "stress_check", reason, evidence | private, passed=not errors).status != "pending":
            return
        if not errors:
            set_status(db, model.id, "deployed", "It passed its stress check.")
        elif len(stored) - model.facts.checks_before_deploy >= allowed:
            given_up = f"It passed none of {allowed} stress checks. In the last, {reason}"
            set_status(db, model.id, "failed", given_up, private)


def _store(platform: Platform, model: Model, batch: ClassifiedBatch, rules: Classifier) -> Model:
    facts, passed = model.facts, sum(reply.passed for reply in batch.replies)
    counts = {"classified": facts.classified + len(batch.replies), "passed": facts.passed + passed}
    stored = (*facts.classified_batches, platform.objects.save(batch))
    with platform.ledger.write() as db:
        model = learn(db, model.id, classified_batches=stored, **counts)
        if model.facts.classified < rules.replies:
            return model
        evidence = {**counts, "classifier": rules.repo, "stand_in": rules.is_stand_in}
        return record(db, model.id, "classified", None, evidence)
