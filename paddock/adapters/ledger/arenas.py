"""Arenas."""

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import arenas, record, records
from paddock.domain.arena.records import Arena
from paddock.domain.errors import NotFound

_LAST_OF_ALL = sa.select(sa.func.max(arenas.alias().c.last_battle)).scalar_subquery()
_RESERVE = (
    arenas.update()
    .where(arenas.c.name == sa.bindparam("arena"))
    .values(last_battle=_LAST_OF_ALL + sa.bindparam("count"))
    .returning(arenas.c.last_battle)
)


def save(db: sa.Connection, arena: Arena) -> None:
    values = {**arena.model_dump(), **arena.model_dump(mode="json", include={"settings", "pinned"})}
    if not db.execute(arenas.update().where(arenas.c.name == arena.name).values(values)).rowcount:
        db.execute(arenas.insert().values(values))
    publication.changed(db, "arenas", arena=arena.name)


def find(db: sa.Connection, name: str) -> Arena | None:
    return record(db, Arena, arenas.select().where(arenas.c.name == name))


def get(db: sa.Connection, name: str) -> Arena:
    if arena := find(db, name):
        return arena
    raise NotFound(f'No arena is named "{name}". There are: {", ".join(arena.name for arena in every(db))}.')


def every(db: sa.Connection) -> list[Arena]:
    return records(db, Arena, arenas.select().order_by(arenas.c.created_at))


def reserve_battle_ids(db: sa.Connection, name: str, count: int) -> int:
    """The first of `count` new ids. They rise across all arenas, so one number says how far a reader has come."""
    last: int = db.execute(_RESERVE, {"arena": name, "count": count}).scalar_one()
    return last - count + 1
