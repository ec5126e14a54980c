"""A deployed model's latency profile and classified replies. A hosted one, which is paid for, has neither."""

import time
from itertools import cycle, islice

from paddock.adapters.engines import control
from paddock.adapters.load import closed_loop
from paddock.domain.arena.figures import latency_of, throughput_3p7s
from paddock.domain.arena.records import ClassifiedBatch, ClassifiedReply, Model
from paddock.domain.errors import PlatformFault
from paddock.services.arena.arenas import conversations, get_arena, own_model
from paddock.services.arena.engines import gpu_counts, running_engine, start_engines
from paddock.services.arena.progress import get_model, learn, record
from paddock.services.arena.replies import Responder
from paddock.services.exclusive_use import alone, sharing
from paddock.services.platform import Platform

BATCH = 16
# After this the run ends, so that other work has its turn. The plan then asks for another.
SLICE_SECONDS = 120


def profile_latency(platform: Platform, model_id: str) -> Model:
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
        model = _store(platform, model, ClassifiedBatch(replies=tuple(batch)))
        if model.facts.classified >= rules.replies or model.status != "deployed" or time.monotonic() > ends:
            return model


def _store(platform: Platform, model: Model, batch: ClassifiedBatch) -> Model:
    rules, facts = get_arena(platform, model.arena).settings.classifier, model.facts
    counts = {
        "classified": facts.classified + len(batch.replies),
        "passed": facts.passed + sum(reply.passed for reply in batch.replies),
    }
    stored = (*facts.classified_batches, platform.objects.save(batch))
    with platform.ledger.write() as db:
        model = learn(db, model.id, classified_batches=stored, **counts)
        if model.facts.classified < rules.replies:
            return model
        return record(
            db, model.id, "classified", None, {**counts, "classifier": rules.repo, "stand_in": rules.is_stand_in}
        )
