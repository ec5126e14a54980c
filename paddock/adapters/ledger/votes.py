"""Votes, imported or cast here, and what an operator has voided."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import imports, records, voids, votes
from paddock.domain.arena.records import Import, Void, Vote

_ADD = votes.insert()


def add(db: sa.Connection, by_battle_id: Mapping[int, Vote]) -> None:
    if by_battle_id:
        db.execute(_ADD, [{**dict(vote), "battle_id": number} for number, vote in by_battle_id.items()])
    for arena in {vote.arena for vote in by_battle_id.values()}:
        publication.changed(db, "votes", arena=arena)


def between(db: sa.Connection, arena: str, after: int, before: int | None, limit: int) -> dict[str, Sequence[Any]]:
    """The votes with ids between the two, by column, with times in UTC. Empty if there are none."""
    columns = [sa.type_coerce(c, sa.types.NullType()).label(c.name) if c is votes.c.voted_at else c for c in votes.c]
    newer = sa.select(*columns).where(votes.c.arena == arena, votes.c.battle_id > after)
    rows = db.execute(
        (newer.where(votes.c.battle_id < before) if before else newer).order_by(votes.c.battle_id).limit(limit)
    )
    return dict(zip(rows.keys(), zip(*rows.all(), strict=True), strict=False))


def unjudged(db: sa.Connection, arena: str, limit: int, left_out: Collection[str]) -> list[Vote]:
    """People's votes, drawn at random, whose conversation was kept and has no vote by a model.

    Voided voters' are left out, and those on a model in `left_out`.
    """
    kept = (votes.c.arena == arena, votes.c.conversation.is_not(None))
    judged = sa.select(votes.c.conversation).where(*kept, votes.c.source == "model_judged").correlate(None)
    voided = sa.select(voids.c.value).filter_by(arena=arena, kind="voter")
    wanted = sa.select(*(column for column in votes.c if column.name in Vote.model_fields)).where(
        *kept,
        votes.c.conversation.not_in(judged),
        votes.c.voter.is_(None) | votes.c.voter.not_in(voided),
        votes.c.model_a.not_in(left_out) & votes.c.model_b.not_in(left_out),
    )
    return records(db, Vote, wanted.order_by(sa.func.random()).limit(limit))


def next_import_id(db: sa.Connection) -> int:
    return (db.scalar(sa.select(sa.func.max(imports.c.id))) or 0) + 1


def add_import(db: sa.Connection, entry: Import) -> None:
    db.execute(imports.insert().values(entry.model_dump()))
    publication.changed(db, "imports", arena=entry.arena)


def imports_of(db: sa.Connection, arena: str, after_battle: int = 0) -> list[Import]:
    newer = imports.select().where(imports.c.arena == arena, imports.c.first_battle > after_battle)
    return records(db, Import, newer.order_by(imports.c.id))


def voids_of(db: sa.Connection, arena: str) -> list[Void]:
    return records(db, Void, voids.select().where(voids.c.arena == arena).order_by(voids.c.kind, voids.c.value))


def add_void(db: sa.Connection, void: Void) -> None:
    db.execute(voids.insert().values(void.model_dump()))
    publication.changed(db, "voids", arena=void.arena)


def remove_void(db: sa.Connection, void: Void) -> None:
    db.execute(voids.delete().filter_by(**void.model_dump(include={"arena", "kind", "value"})))
    publication.changed(db, "voids", arena=void.arena)
