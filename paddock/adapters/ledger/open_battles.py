"""Battles that wait for their vote, and how often each pair has met here."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime

import sqlalchemy as sa

from paddock.adapters.ledger.schema import meetings, offers
from paddock.domain.arena.records import OpenBattle

# Building a statement costs more than running it, and these run for every vote.
_NAMED = offers.select().where(offers.c.id.in_(sa.bindparam("ids", expanding=True)))
_ANSWER = offers.update().where(offers.c.id == sa.bindparam("offer"))
_ANSWER = _ANSWER.values(battle_id=sa.bindparam("battle"), outcome=sa.bindparam("result"), conversation=None)
_MEET = meetings.update().values(battles=meetings.c.battles + sa.bindparam("more"))
_MEET = _MEET.filter_by(
    arena=sa.bindparam("at"), judged_by=sa.bindparam("by"), model_a=sa.bindparam("a"), model_b=sa.bindparam("b")
)


def add(db: sa.Connection, offer: OpenBattle) -> None:
    db.execute(offers.insert().values(offer.model_dump()))


def save(db: sa.Connection, offer: OpenBattle) -> None:
    db.execute(offers.update().where(offers.c.id == offer.id).values(offer.model_dump()))


def find(db: sa.Connection, offer_id: str) -> OpenBattle | None:
    return find_all(db, [offer_id]).get(offer_id)


def find_all(db: sa.Connection, offer_ids: Collection[str]) -> dict[str, OpenBattle]:
    return {row.id: OpenBattle.model_validate(row._asdict()) for row in db.execute(_NAMED, {"ids": list(offer_ids)})}


def answer(db: sa.Connection, answered: Sequence[OpenBattle]) -> None:
    """Records that these battles got their votes. Each has its `battle_id` and `outcome` now."""
    if not answered:
        return
    db.execute(_ANSWER, [{"offer": each.id, "battle": each.battle_id, "result": each.outcome} for each in answered])
    pairs = Counter((offer.arena, offer.judged_by, *sorted((offer.model_a, offer.model_b))) for offer in answered)
    for (arena, judged_by, first, second), count in pairs.items():
        if not db.execute(_MEET, {"at": arena, "by": judged_by, "a": first, "b": second, "more": count}).rowcount:
            db.execute(meetings.insert().values((arena, judged_by, first, second, count)))


def times_met(db: sa.Connection, judged_by: str, one: str, other: str) -> int:
    key = {"judged_by": judged_by, "model_a": min(one, other), "model_b": max(one, other)}
    return db.scalar(sa.select(meetings.c.battles).filter_by(**key)) or 0


def forget_expired(db: sa.Connection, before: datetime) -> None:
    db.execute(offers.delete().where(offers.c.expires_at < before))


def forget_conversations(db: sa.Connection, expired_by: datetime) -> None:
    held = offers.update().where(offers.c.expires_at < expired_by, offers.c.conversation.is_not(None))
    db.execute(held.values(conversation=None))


def met(
    db: sa.Connection, arena: str, judged_by: str, involving: Collection[str] | None = None
) -> Counter[tuple[str, str]]:
    """The number of battles with a vote, for each sorted pair of models, or each with a model in `involving`."""
    query = meetings.select().filter_by(arena=arena, judged_by=judged_by)
    if involving is not None:
        query = query.where(meetings.c.model_a.in_(involving) | meetings.c.model_b.in_(involving))
    return Counter({(row.model_a, row.model_b): row.battles for row in db.execute(query)})


def in_flight(db: sa.Connection, arena: str, at: datetime) -> Counter[tuple[str, str]]:
    sides = sa.select(offers.c.model_a, offers.c.model_b)
    waiting = sides.where(offers.c.arena == arena, offers.c.expires_at > at, offers.c.battle_id.is_(None))
    return Counter((min(row.model_a, row.model_b), max(row.model_a, row.model_b)) for row in db.execute(waiting))
