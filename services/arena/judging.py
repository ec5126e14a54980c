"""A model judge votes where there are no people yet."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import sqlalchemy as sa

from domain.arena.capacity import same_tensors
from domain.arena.conversation import ChatRequest
from domain.arena.records import Arena, Model, Outcome
from domain.names import MAX_LABEL
from resources.ledger import arenas, models, offers
from resources.load import closed_loop
from services.arena import battles
from services.arena.arenas import conversations
from services.arena.engines import limits, running_engine, start_engines
from services.arena.replies import Responder
from services.arena.scoring import Scorer
from services.platform import Platform

log = logging.getLogger("paddock")

BATCH = 16


def judgeable(arena: Arena, active: Sequence[Model]) -> list[Model]:
    """A judge never votes on a reply that it picked."""
    if (judge := arena.pinned.get("judge")) is None:
        return []
    own = (model for model in active if model.arena == arena.name and model.status == "deployed")
    return [m for m in own if not m.facts.picker or not same_tensors(m.facts.picker, judge)]


def short_of_battles(db: sa.Connection, arena: Arena, active: Sequence[Model]) -> list[Model]:
    """People's votes count towards a model's share, so the judge falls silent as they arrive."""
    if len(rivals := judgeable(arena, active)) < 2 or arena.settings.judge is None:
        return []
    fought: Counter[str] = Counter()
    for pair, count in (offers.met(db, arena.name, "model") + offers.met(db, arena.name, "people")).items():
        fought.update(dict.fromkeys(pair, count))
    return [model for model in rivals if fought[model.id] < arena.settings.judge.battles_per_model]


def judge_battles(platform: Platform) -> dict[str, int]:
    """One batch for each arena that needs it. Returns their sizes."""
    with platform.ledger.read() as db:
        active = models.with_status(db, "deployed")
        waiting = [arena for arena in arenas.every(db) if short_of_battles(db, arena, active)]
    return {arena.name: _judge(platform, arena, judgeable(arena, active)) for arena in waiting}


def _judge(platform: Platform, arena: Arena, rivals: Sequence[Model]) -> int:
    checkpoint, prompts = arena.pinned["judge"], conversations(platform, arena.settings.prompts)
    start_engines(platform, [checkpoint, *(served for model in rivals for served in model.facts.served)])
    judge = Scorer(running_engine(platform, checkpoint), checkpoint, limits(platform).context_of(checkpoint))
    responders = {model.id: Responder(platform, model) for model in rivals}
    fights = [
        (pair, random.choice(prompts)[1]) for pair in islice(battles.pairs(platform, arena, rivals, "model"), BATCH)
    ]

    def reply(turn: tuple[Model, ChatRequest]) -> str:
        return responders[turn[0].id].reply(turn[1]).model_output

    replies = closed_loop(reply, [(model, request) for pair, request in fights for model in pair], 2 * BATCH)
    for (pair, request), reply_a, reply_b in zip(fights, replies[::2], replies[1::2], strict=True):
        a, b = judge.scores(request, [reply_a, reply_b])
        outcome: Outcome = "tie" if reply_a == reply_b or a == b else "model_a" if a > b else "model_b"
        said = battles.Conversation(request=request, reply_a=reply_a, reply_b=reply_b)
        battles.vote(
            platform, battles.offer(platform, arena, "model", pair, said).id, outcome, checkpoint.repo[-MAX_LABEL:]
        )
    log.info("%s judged %d battles in %s", checkpoint.repo, len(fights), arena.name)
    return len(fights)
