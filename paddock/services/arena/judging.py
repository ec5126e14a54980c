"""A model judge votes where there are no people yet."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import sqlalchemy as sa

from paddock.adapters.ledger import models, open_battles
from paddock.adapters.load import closed_loop
from paddock.domain.arena.capacity import same_tensors
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.records import Arena, Model, Outcome
from paddock.domain.errors import PaddockError, PlatformFault
from paddock.domain.names import MAX_LABEL
from paddock.services.arena import battles
from paddock.services.arena.arenas import conversations, list_arenas
from paddock.services.arena.engines import WillNotStart, limits, running_engine, start_engines
from paddock.services.arena.replies import Responder
from paddock.services.arena.scoring import Scorer
from paddock.services.exclusive_use import sharing
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

BATCH = 16


def judgeable(arena: Arena, active: Sequence[Model]) -> list[Model]:
    """The deployed models that the judge may vote on. It never votes on replies that its own weights picked."""
    if (judge := arena.pinned.get("judge")) is None:
        return []
    own = (model for model in active if model.arena == arena.name and model.status == "deployed")
    return [m for m in own if not m.facts.picker or not same_tensors(m.facts.picker, judge)]


def short_of_battles(db: sa.Connection, arena: Arena, active: Sequence[Model]) -> list[Model]:
    """The models that need more battles. People's votes count too, so the judge stops as they arrive."""
    if len(rivals := judgeable(arena, active)) < 2 or arena.settings.judge is None:
        return []
    fought: Counter[str] = Counter()
    for pair, count in (open_battles.met(db, arena.name, "model") + open_battles.met(db, arena.name, "people")).items():
        fought.update(dict.fromkeys(pair, count))
    return [model for model in rivals if fought[model.id] < arena.settings.judge.battles_per_model]


def judge_battles(platform: Platform) -> dict[str, int]:
    """Judges one batch in each arena that needs it, and returns their sizes. A failing model holds up no other."""
    judged, broken = {}, dict[str, str]()
    for arena in list_arenas(platform):
        while arena.name not in judged:
            with platform.ledger.read() as db:
                active = [model for model in models.with_status(db, "deployed") if model.id not in broken]
                if not short_of_battles(db, arena, active):
                    break
            if count := _judge(platform, arena, judgeable(arena, active), broken):
                judged[arena.name] = count
    if broken and not judged:
        raise PlatformFault(" ".join(f"{name} gave no reply. {cause}" for name, cause in broken.items()))
    return judged


def _judge(platform: Platform, arena: Arena, rivals: Sequence[Model], broken: dict[str, str]) -> int:
    """Judges one batch, and returns its size. Each model that fails is added to `broken`, with the cause."""
    checkpoint, prompts = arena.pinned["judge"], conversations(platform, arena.settings.prompts)
    pairs = list(islice(battles.pairs(platform, arena, rivals, "model"), BATCH))
    requests = [random.choice(prompts)[1] for _ in pairs]
    served = [checkpoint, *(each for pair in pairs for model in pair for each in model.facts.served)]
    try:
        start_engines(platform, served)
    except WillNotStart as failure:
        if not (affected := [model.id for model in rivals if failure.checkpoint in model.facts.served]):
            raise
        broken.update(dict.fromkeys(affected, str(failure)))
        return 0
    judge = Scorer(running_engine(platform, checkpoint), checkpoint, limits(platform).context_of(checkpoint))

    def reply(turn: tuple[Model, ChatRequest]) -> str | None:
        try:
            return Responder(platform, turn[0]).reply(turn[1]).model_output
        except PaddockError as error:
            broken[turn[0].id] = str(error)
            return None

    turns = [(model, request) for pair, request in zip(pairs, requests, strict=True) for model in pair]
    with sharing(platform, served, wait=True):
        replies, judged = closed_loop(reply, turns, len(turns)), 0
    for pair, request, reply_a, reply_b in zip(pairs, requests, replies[::2], replies[1::2], strict=True):
        if reply_a is not None and reply_b is not None:
            with sharing(platform, [checkpoint], wait=True):
                a, b = judge.scores(request, [reply_a, reply_b])
            outcome: Outcome = "tie" if reply_a == reply_b or a == b else "model_a" if a > b else "model_b"
            said = battles.Conversation(request=request, reply_a=reply_a, reply_b=reply_b)
            battle = battles.open_battle(platform, arena, "model", pair, said)
            battles.vote(platform, battle.id, outcome, checkpoint.repo[-MAX_LABEL:])
            judged += 1
    log.info("%s judged %d battles in %s", checkpoint.repo, judged, arena.name)
    return judged
