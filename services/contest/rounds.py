"""Opening and closing a round."""

import logging
import secrets

from domain.contest.leader import Entry, decide_leader
from domain.contest.manifest import Manifest
from domain.contest.measurements import Draw, Question, Reference
from domain.contest.records import Round, Seat, round_id
from domain.contest.workload import Message, Pool, Prompt, draw
from domain.errors import Refused
from resources.clock import now
from resources.engines import control
from resources.engines.engine import Engine
from resources.hub import Weights
from resources.ledger import campaigns, patches, publication, rounds
from services.contest.engines import baseline_at_work, baseline_owner, start_baseline
from services.contest.progress import CAMPAIGN_TABLES, ROUND_TABLES, record
from services.platform import Platform

log = logging.getLogger("paddock")

# Questions with short answers, for checking that an engine still stops by itself.
STOP_PROMPTS = (
    "What is the capital of Japan? Answer in one sentence.",
    "What is 3 + 4? Give only the number.",
    "Say hello.",
)
STOP_TOKENS = 24


def open_round(platform: Platform, wanted_id: str) -> Round:
    """Seats the leader and the queued challengers, and only then draws the prompts."""
    with platform.ledger.write() as db:
        if existing := rounds.find(db, wanted_id):
            return existing
        campaign = campaigns.get(db, wanted_id.rpartition("-r")[0])
        number = rounds.held(db, campaign.name) + 1
        queued = [p for p in patches.pending(db) if p.campaign == campaign.name and p.stage == "round_queued"]
        running = any(round_.campaign == campaign.name for round_ in rounds.open_rounds(db))
        if wanted_id != round_id(campaign.name, number) or running or not queued:
            raise Refused(f"{wanted_id} cannot open: it is not the next round, or no patch is waiting for one.")
        manifest = campaign.manifest
        leaders = [patches.get(db, campaign.leader_id)] if campaign.leader_id else []
        seated = [*leaders, *queued[: manifest.scoring.challengers_per_round]]
        seed, pool = secrets.token_hex(16), platform.objects.load(Pool, manifest.workload.sha256)
        drawn = platform.objects.save(Draw(seed=seed, prompts=draw(pool, manifest.workload.prompts_per_round, seed)))
        round_ = Round(id=wanted_id, campaign=campaign.name, number=number, opened_at=now(), draw=drawn)
        seats = [
            Seat(round_id=wanted_id, submission_id=p.id, position=at, role="leader" if p in leaders else "challenger")
            for at, p in enumerate(seated, start=1)
        ]
        rounds.add(db, round_, seats)
        for patch, seat in zip(seated, seats, strict=True):
            evidence = {"round": wanted_id, "seat": seat.position, "role": seat.role}
            record(db, patch, "round_assigned", evidence, round_id=wanted_id)
        publication.mark_stale(db, ROUND_TABLES, wanted_id)
    log.info("%s seats %s", wanted_id, ", ".join(patch.id for patch in seated))
    return round_


def prepare_baseline(platform: Platform, wanted_id: str) -> tuple[Reference, Engine | None] | None:
    """Starts the round's baseline, and has it answer each prompt once. A closed round starts nothing."""
    with platform.ledger.read() as db:
        round_ = rounds.get(db, wanted_id)
        campaign = campaigns.get(db, round_.campaign)
    engine = None if round_.closed_at else start_baseline(platform, campaign, round_.id)
    if round_.reference:
        return platform.objects.load(Reference, round_.reference), engine
    if engine is None:
        return None
    manifest = campaign.manifest
    weights = platform.hub.weights(manifest.model.repo, manifest.model.revision)
    with baseline_at_work(engine):
        reference = _reference(engine, weights, manifest, platform.objects.load(Draw, round_.draw))
    with platform.ledger.write() as db:
        rounds.update(db, round_.id, reference=platform.objects.save(reference))
    return reference, engine


def close_round(platform: Platform, wanted_id: str) -> Round:
    with platform.ledger.write() as db:
        round_, seats = rounds.get(db, wanted_id), rounds.seats_of_round(db, wanted_id)
        if round_.closed_at:
            return round_
        if waiting := [seat.submission_id for seat in seats if seat.status == "pending"]:
            raise Refused(f"{wanted_id} cannot close before {', '.join(waiting)} has a verdict.")
        entries = [
            Entry(seat.submission_id, seat.verdict.score, seat.role == "leader")
            for seat in seats
            if seat.verdict and seat.verdict.score and patches.get(db, seat.submission_id).status == "scored"
        ]
        decision = decide_leader(entries, campaigns.get(db, round_.campaign).manifest.scoring.margin)
        rounds.update(db, wanted_id, closed_at=now(), leader_id=decision.leader_id, reason=decision.reason)
        campaigns.update(db, round_.campaign, leader_id=decision.leader_id)
        publication.mark_stale(db, CAMPAIGN_TABLES, round_.campaign)
        publication.mark_stale(db, ["round_entries"], wanted_id)
        round_ = rounds.get(db, wanted_id)
    platform.engines.stop(baseline_owner(wanted_id))
    log.info("%s is over, and %s", wanted_id, decision.reason)
    return round_


def seats_of(platform: Platform, wanted_id: str) -> list[Seat]:
    with platform.ledger.read() as db:
        return rounds.seats_of_round(db, wanted_id)


def _reference(engine: Engine, weights: Weights, manifest: Manifest, drawn: Draw) -> Reference:
    def tokenize(prompt: Prompt) -> control.Tokens:
        if weights.has_chat_template:
            return control.tokenize_chat(engine, [message.model_dump() for message in prompt.messages])
        return control.tokenize_text(engine, prompt.text)

    def ask(prompts: tuple[Prompt, ...], max_tokens: int) -> list[tuple[Question, bool]]:
        whole = [tokenize(prompt) for prompt in prompts]
        # The chat template can push a prompt that fitted over the limit.
        fitted = [tokens[-manifest.prompt_room :] for tokens in whole]
        replies = control.greedy_replies(engine, fitted, max_tokens)
        return [
            (Question(line=p.line or None, prompt_tokens=cut, truncated=cut != tokens, reply_tokens=reply), stopped)
            for p, tokens, cut, (reply, stopped) in zip(prompts, whole, fitted, replies, strict=True)
        ]

    short = tuple(Prompt(line=0, messages=(Message(role="user", content=text),)) for text in STOP_PROMPTS)
    return Reference(
        questions=tuple(question for question, _ in ask(drawn.prompts, manifest.workload.max_tokens)),
        stop_questions=tuple(question for question, stopped in ask(short, STOP_TOKENS) if stopped),
        warm_up_tokens=control.tokenize_text(engine, "Once upon a time"),
        vocab_size=weights.vocab_size,
    )
