"""A battle: two models reply without their names, once or for several turns, and get one vote."""

import random
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger import arenas, boards, models, open_battles
from paddock.adapters.load import closed_loop
from paddock.domain.arena.answers import Battle, Revealed
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.feedback import checked_comment, checked_tags
from paddock.domain.arena.pairing import choose_pair
from paddock.domain.arena.records import Arena, Model, OpenBattle, Outcome, Vote
from paddock.domain.arena.settings import JudgedBy
from paddock.domain.arena.style import MARKDOWN_COLUMNS
from paddock.domain.arena.transcript import SIDES, Conversation, Exchange
from paddock.domain.errors import Busy, NotFound, PaddockError, Refused
from paddock.domain.names import submitter_name
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.engines import not_running
from paddock.services.arena.replies import Responder
from paddock.services.arena.votes import record_votes
from paddock.services.exclusive_use import sharing
from paddock.services.platform import Platform

# Until then a late or a second vote is told why it is refused.
REMEMBERED = timedelta(days=1)
_SAME_IN_THE_VOTE = {"arena", "model_a", "model_b", "length_a", "length_b", "turns", *MARKDOWN_COLUMNS}


@dataclass(frozen=True)
class Ballot:
    """A vote. With `turns`, it is refused if the battle has more than its voter saw."""

    battle: str
    outcome: Outcome
    voter: str | None = None
    comment: str | None = None
    tags: Sequence[str] = ()
    turns: int | None = None


@dataclass(frozen=True)
class Progress:
    """A battle as its voter may see it: what was said until the vote or the expiry, and the names after the vote."""

    id: str
    arena: str
    said: Conversation | None
    revealed: Revealed | None


def rivals_in(platform: Platform, arena_name: str) -> list[Model]:
    """The models that can battle."""
    with platform.ledger.read() as db:
        return [model for model in models.with_status(db, "deployed") if model.arena == arena_name]


def next_pair(platform: Platform, arena_name: str, failing: Collection[str] = ()) -> list[Model]:
    """The next pair for a person to vote on. A `failing` or stopped model is left out if two others can answer.

    It has met the fewest rivals, so it would otherwise be in every pair, and no battle would take place.
    """
    arena, rivals = get_arena(platform, arena_name), rivals_in(platform, arena_name)
    if len(rivals) < 2:
        raise Refused(f"A battle needs two deployed models, and the arena {arena_name} has {len(rivals)}.")
    ready = [model for model in rivals if model.id not in failing and not not_running(platform, model.facts.served)]
    return next(pairs(platform, arena, ready if len(ready) > 1 else rivals, "people"))


def new_battle(
    platform: Platform,
    pair: Sequence[Model],
    request: ChatRequest,
    failed: Callable[[str], object] = lambda _: None,
    *,
    several_turns: bool = False,
    battle_id: str | None = None,
) -> Battle:
    """Asks both models. If an engine fails there is no battle and no loss, and `failed` is given that model's id."""
    reply_a, reply_b = _ask(platform, pair, [request, request], failed)
    said, arena = Conversation(request=request, reply_a=reply_a, reply_b=reply_b), get_arena(platform, pair[0].arena)
    return open_battle(platform, arena, "people", pair, said, several_turns=several_turns, battle_id=battle_id)


def next_turn(
    platform: Platform,
    battle_id: str,
    message: str,
    turn: int | None = None,
    failed: Callable[[str], object] = lambda _: None,
) -> Battle:
    """Asks both models again. `turn` counts from 1, and with it the same message sent twice is answered once."""
    with platform.ledger.read() as db:
        entry, said = _going_on(db, battle_id)
        pair, arena = [models.get(db, each) for each in (entry.model_a, entry.model_b)], arenas.get(db, entry.arena)
    if (turn := turn or entry.turns + 1) == entry.turns + 1:
        if any(model.status != "deployed" for model in pair):
            raise Refused("One of the two models has left the arena. You can still vote.")
        reply_a, reply_b = _ask(platform, pair, [said.as_asked(side, message) for side in SIDES], failed)
        with platform.ledger.write() as db:
            entry, said = _going_on(db, battle_id)
            if turn == entry.turns + 1:
                said = said.but(later=(*said.later, Exchange(message=message, reply_a=reply_a, reply_b=reply_b)))
                entry = entry.but(**said.counts(), conversation=said.model_dump_json(), expires_at=_expiry(arena))
                open_battles.save(db, entry)
    if turn > entry.turns or (taken := said.exchanges[turn - 1]).message != message:
        raise Refused(f"The battle's next turn is number {entry.turns + 1}. Read what was said, and send this again.")
    return Battle(id=entry.id, reply_a=taken.reply_a, reply_b=taken.reply_b, expires_at=entry.expires_at)


def progress(platform: Platform, battle_id: str) -> Progress | None:
    with platform.ledger.read() as db:
        if (entry := open_battles.find(db, battle_id)) is None:
            return None
        revealed = _revealed(db, [entry])[0] if entry.outcome else None
    held = entry.conversation if entry.expires_at >= now() else None
    return Progress(entry.id, entry.arena, Conversation.model_validate_json(held) if held else None, revealed)


def new_id() -> str:
    return secrets.token_hex(12)


def pairs(platform: Platform, arena: Arena, rivals: Sequence[Model], judged_by: JudgedBy) -> Iterator[list[Model]]:
    """The pair that teaches most, with its sides shuffled, and then the next, as if that one had met."""
    with platform.ledger.read() as db:
        in_flight = open_battles.in_flight(db, arena.name, now()) if judged_by == "people" else Counter()
        met = open_battles.met(db, arena.name, judged_by, [model.id for model in rivals]) + in_flight
        fit = boards.of_arena(db, arena.name).get(judged_by)
    ratings = {row.name: row.celo_rating for row in fit.rows if row.component == 1} if fit else {}
    by_id = {model.id: model for model in rivals}
    while True:
        pair = choose_pair(list(by_id), met, ratings, random.SystemRandom())
        met[min(pair), max(pair)] += 1
        yield [by_id[name] for name in pair]


def open_battle(
    platform: Platform,
    arena: Arena,
    judged_by: JudgedBy,
    pair: Sequence[Model],
    said: Conversation,
    *,
    several_turns: bool = False,
    battle_id: str | None = None,
) -> Battle:
    """For `several_turns`, the ledger holds the conversation until the vote, even where the arena keeps none."""
    is_kept = arena.settings.keep_conversations
    entry = OpenBattle(
        id=battle_id or new_id(),
        arena=arena.name,
        judged_by=judged_by,
        model_a=pair[0].id,
        model_b=pair[1].id,
        expires_at=_expiry(arena),
        conversation=said.model_dump_json() if is_kept or several_turns else None,
        is_kept=is_kept,
        **said.counts(),
    )
    with platform.ledger.write() as db:
        if battle_id and open_battles.find(db, battle_id):
            raise Refused("The battle has begun already. Read what was said, and send this again.")
        open_battles.forget_expired(db, now() - REMEMBERED)
        open_battles.forget_conversations(db, now())
        open_battles.add(db, entry)
    return Battle(id=entry.id, reply_a=said.reply_a, reply_b=said.reply_b, expires_at=entry.expires_at)


def vote(
    platform: Platform,
    battle: str,
    outcome: Outcome,
    voter: str | None = None,
    *,
    comment: str | None = None,
    tags: Sequence[str] = (),
) -> Revealed:
    [result] = cast(platform, [Ballot(battle, outcome, voter, comment, tags)])
    if isinstance(result, Refused):
        raise result
    return result


def cast(platform: Platform, ballots: Sequence[Ballot]) -> list[Revealed | Refused]:
    """Records votes in one transaction, so that they wait for the disk once. Each is accepted or refused alone."""
    refused: dict[int, Refused] = {}
    accepted: dict[str, Vote] = {}
    with platform.ledger.write() as db:
        found = open_battles.find_all(db, {ballot.battle for ballot in ballots})
        for at, ballot in enumerate(ballots):
            try:
                accepted[ballot.battle] = _vote(platform, ballot, found.get(ballot.battle), ballot.battle in accepted)
            except Refused as refusal:
                refused[at] = refusal
        ids = zip(accepted, record_votes(db, list(accepted.values())), strict=True)
        answered = [found[battle].but(battle_id=number, outcome=accepted[battle].outcome) for battle, number in ids]
        open_battles.answer(db, answered)
        revealed = iter(_revealed(db, answered))
    return [refused[at] if at in refused else next(revealed) for at in range(len(ballots))]


def times_met(platform: Platform, revealed: Revealed) -> int:
    """How many of these two models' battles people have voted on here."""
    with platform.ledger.read() as db:
        return open_battles.times_met(db, "people", revealed.model_a, revealed.model_b)


def _ask(
    platform: Platform, pair: Sequence[Model], requests: Sequence[ChatRequest], failed: Callable[[str], object]
) -> list[str]:
    def answer(asked: tuple[Model, ChatRequest]) -> str:
        try:
            return Responder(platform, asked[0]).reply(asked[1]).model_output
        except PaddockError as error:
            failed(asked[0].id)
            if isinstance(error, Busy):
                # Its own message names the model's repo.
                raise Busy("One of the two engines is not running. Try again shortly.", error.retry_after_s) from None
            raise

    with sharing(platform, [each for model in pair for each in model.facts.served]):
        return closed_loop(answer, list(zip(pair, requests, strict=True)), 2)


def _expiry(arena: Arena) -> datetime:
    return now() + timedelta(seconds=arena.settings.battle_expiry_s)


def _still_open(battle_id: str, entry: OpenBattle | None, has_vote: bool = False) -> OpenBattle:
    if entry is None:
        raise NotFound(f'No battle has the id "{battle_id}". It may have expired.')
    if has_vote or entry.battle_id is not None:
        raise Refused(f"The battle {entry.id} has its vote already.")
    if entry.expires_at < now():
        raise Refused(f"The battle {entry.id} expired at {entry.expires_at:%Y-%m-%d %H:%M:%S} UTC. Start another.")
    return entry


def _going_on(db: sa.Connection, battle_id: str) -> tuple[OpenBattle, Conversation]:
    if (entry := _still_open(battle_id, open_battles.find(db, battle_id))).conversation is None:
        raise Refused(f"The battle {entry.id} was started for one turn. Start another, with several_turns.")
    return entry, Conversation.model_validate_json(entry.conversation)


def _revealed(db: sa.Connection, answered: Sequence[OpenBattle]) -> list[Revealed]:
    names = models.readable_names(db, {side for each in answered for side in (each.model_a, each.model_b)})
    return [
        Revealed(
            **each.model_dump(include={"battle_id", "outcome", "model_a", "model_b"}),
            name_a=names.get(each.model_a, each.model_a),
            name_b=names.get(each.model_b, each.model_b),
        )
        for each in answered
    ]


def _vote(platform: Platform, ballot: Ballot, found: OpenBattle | None, has_one: bool) -> Vote:
    voter = None if ballot.voter is None else submitter_name(ballot.voter)
    entry = _still_open(ballot.battle, found, has_one)
    if ballot.turns not in (None, entry.turns):
        raise Refused("The battle has gone on since. Read the later replies, and vote again.")
    tags, comment = checked_tags(ballot.tags), checked_comment(ballot.comment)
    kept = entry.conversation if entry.is_kept else None
    return Vote(
        **entry.model_dump(include=_SAME_IN_THE_VOTE),
        outcome=ballot.outcome,
        source="human" if entry.judged_by == "people" else "model_judged",
        voted_at=now(),
        voter=voter,
        tags=tags or None,
        comment=comment,
        conversation=platform.objects.put(kept.encode()) if kept else None,
    )
