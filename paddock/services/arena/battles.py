"""A battle: two replies without names, and one vote."""

import random
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from paddock.adapters.clock import now
from paddock.adapters.ledger import arenas, boards, models, open_battles
from paddock.adapters.load import closed_loop
from paddock.domain.arena.answers import Battle, Revealed
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.pairing import choose_pair
from paddock.domain.arena.records import Arena, Model, OpenBattle, Outcome, Vote
from paddock.domain.arena.settings import JudgedBy
from paddock.domain.errors import NotFound, PaddockError, Refused
from paddock.domain.frozen import Frozen
from paddock.domain.names import submitter_name
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.engines import not_running
from paddock.services.arena.replies import Responder
from paddock.services.arena.votes import record_votes
from paddock.services.exclusive_use import sharing
from paddock.services.platform import Platform

# Until then a late or a second vote is told why it is refused.
REMEMBERED = timedelta(days=1)


class Conversation(Frozen):
    request: ChatRequest
    reply_a: str
    reply_b: str


@dataclass(frozen=True)
class Ballot:
    battle: str
    outcome: Outcome
    voter: str | None = None


def next_pair(platform: Platform, arena_name: str, failing: Collection[str] = ()) -> list[Model]:
    """The next pair for a person to vote on. A `failing` or stopped model is left out if two others can answer.

    It has met the fewest rivals, so it would otherwise be in every pair, and no battle would take place.
    """
    with platform.ledger.read() as db:
        arena = arenas.get(db, arena_name)
        rivals = [model for model in models.with_status(db, "deployed") if model.arena == arena_name]
    if len(rivals) < 2:
        raise Refused(f"A battle needs two deployed models, and the arena {arena_name} has {len(rivals)}.")
    ready = [model for model in rivals if model.id not in failing and not not_running(platform, model.facts.served)]
    return next(pairs(platform, arena, ready if len(ready) > 1 else rivals, "people"))


def new_battle(
    platform: Platform, pair: Sequence[Model], request: ChatRequest, failed: Callable[[str], object] = lambda _: None
) -> Battle:
    """Asks both models. If an engine fails there is no battle and no loss, and `failed` is given that model's id."""

    def answer(model: Model) -> str:
        try:
            return Responder(platform, model).reply(request).model_output
        except PaddockError:
            failed(model.id)
            raise

    with sharing(platform, [each for model in pair for each in model.facts.served]):
        replies = closed_loop(answer, pair, 2)
    said = Conversation(request=request, reply_a=replies[0], reply_b=replies[1])
    return open_battle(platform, get_arena(platform, pair[0].arena), "people", pair, said)


def pairs(platform: Platform, arena: Arena, rivals: Sequence[Model], judged_by: JudgedBy) -> Iterator[list[Model]]:
    """The pair that teaches most, with its sides shuffled, and then the next, as if that one had met."""
    with platform.ledger.read() as db:
        in_flight = open_battles.in_flight(db, arena.name, now()) if judged_by == "people" else Counter()
        met = open_battles.met(db, arena.name, judged_by) + in_flight
        fit = boards.of_arena(db, arena.name).get(judged_by)
    ratings = {row.name: row.celo_rating for row in fit.rows if row.component == 1} if fit else {}
    by_id = {model.id: model for model in rivals}
    while True:
        pair = choose_pair(list(by_id), met, ratings, random.SystemRandom())
        met[min(pair), max(pair)] += 1
        yield [by_id[name] for name in pair]


def open_battle(
    platform: Platform, arena: Arena, judged_by: JudgedBy, pair: Sequence[Model], said: Conversation
) -> Battle:
    entry = OpenBattle(
        id=secrets.token_hex(12),
        arena=arena.name,
        judged_by=judged_by,
        model_a=pair[0].id,
        model_b=pair[1].id,
        length_a=len(said.reply_a),
        length_b=len(said.reply_b),
        expires_at=now() + timedelta(seconds=arena.settings.battle_expiry_s),
        conversation=said.model_dump_json() if arena.settings.keep_conversations else None,
    )
    with platform.ledger.write() as db:
        open_battles.forget_expired(db, now() - REMEMBERED)
        open_battles.add(db, entry)
    return Battle(id=entry.id, reply_a=said.reply_a, reply_b=said.reply_b, expires_at=entry.expires_at)


def vote(platform: Platform, battle: str, outcome: Outcome, voter: str | None = None) -> Revealed:
    [result] = cast(platform, [Ballot(battle, outcome, voter)])
    if isinstance(result, Refused):
        raise result
    return result


def cast(platform: Platform, ballots: Sequence[Ballot]) -> list[Revealed | Refused]:
    """Records votes in one transaction, so that they wait for the disk once. Each is accepted or refused alone."""
    results: dict[int, Revealed | Refused] = {}
    accepted: dict[str, tuple[int, Vote]] = {}
    with platform.ledger.write() as db:
        found = open_battles.find_all(db, {ballot.battle for ballot in ballots})
        for at, ballot in enumerate(ballots):
            try:
                checked = _vote(platform, ballot, found.get(ballot.battle), ballot.battle in accepted)
                accepted[ballot.battle] = at, checked
            except Refused as refusal:
                results[at] = refusal
        ids = record_votes(db, [each for _, each in accepted.values()])
        open_battles.answer(
            db, [found[battle].but(battle_id=number) for battle, number in zip(accepted, ids, strict=True)]
        )
    for (at, each), number in zip(accepted.values(), ids, strict=True):
        results[at] = Revealed(battle_id=number, outcome=each.outcome, model_a=each.model_a, model_b=each.model_b)
    return [results[at] for at in range(len(ballots))]


def times_met(platform: Platform, revealed: Revealed) -> int:
    """How many of these two models' battles people have voted on here."""
    with platform.ledger.read() as db:
        return open_battles.times_met(db, "people", revealed.model_a, revealed.model_b)


def _vote(platform: Platform, ballot: Ballot, entry: OpenBattle | None, has_one: bool) -> Vote:
    voter = None if ballot.voter is None else submitter_name(ballot.voter)
    if entry is None:
        raise NotFound(f'No battle has the id "{ballot.battle}". It may have expired.')
    if has_one or entry.battle_id is not None:
        raise Refused(f"The battle {entry.id} has its vote already.")
    if entry.expires_at < now():
        raise Refused(f"The battle {entry.id} expired at {entry.expires_at:%Y-%m-%d %H:%M:%S} UTC. Start another.")
    return Vote(
        **entry.model_dump(include={"arena", "model_a", "model_b", "length_a", "length_b"}),
        outcome=ballot.outcome,
        source="human" if entry.judged_by == "people" else "model_judged",
        voted_at=now(),
        voter=voter,
        conversation=entry.conversation and platform.objects.put(entry.conversation.encode()),
    )
