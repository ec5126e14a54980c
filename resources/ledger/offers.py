"""Battles that wait for their vote, and how often each pair has met here."""

from collections import Counter
from datetime import datetime

import sqlalchemy as sa

from domain.arena.records import Offer
from resources.ledger.schema import meetings, offers


def add(db: sa.Connection, offer: Offer) -> None:
    db.execute(offers.insert().values(offer.model_dump()))


def find(db: sa.Connection, offer_id: str) -> Offer | None:
    row = db.execute(offers.select().where(offers.c.id == offer_id)).first()
    return Offer.model_validate(row._asdict()) if row else None


def answer(db: sa.Connection, offer: Offer, battle_id: int) -> None:
    db.execute(offers.update().where(offers.c.id == offer.id).values(battle_id=battle_id, conversation=None))
    first, second = sorted((offer.model_a, offer.model_b))
    key = {"arena": offer.arena, "judged_by": offer.judged_by, "model_a": first, "model_b": second}
    if not db.execute(meetings.update().filter_by(**key).values(battles=meetings.c.battles + 1)).rowcount:
        db.execute(meetings.insert().values(**key, battles=1))


def forget_expired(db: sa.Connection, before: datetime) -> None:
    db.execute(offers.delete().where(offers.c.expires_at < before))


def met(db: sa.Connection, arena: str, judged_by: str) -> Counter[tuple[str, str]]:
    """Battles with a vote, by sorted pair."""
    rows = db.execute(meetings.select().filter_by(arena=arena, judged_by=judged_by))
    return Counter({(row.model_a, row.model_b): row.battles for row in rows})


def in_flight(db: sa.Connection, arena: str, at: datetime) -> Counter[tuple[str, str]]:
    waiting = offers.select().where(offers.c.arena == arena, offers.c.expires_at > at, offers.c.battle_id.is_(None))
    return Counter((min(row.model_a, row.model_b), max(row.model_a, row.model_b)) for row in db.execute(waiting))
