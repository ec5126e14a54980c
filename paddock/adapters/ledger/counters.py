"""Single numbers that are kept by name, such as how far the webhook has got."""

import sqlalchemy as sa

from paddock.adapters.ledger.schema import marks


def find(db: sa.Connection, name: str) -> int | None:
    value: int | None = db.scalar(sa.select(marks.c.value).where(marks.c.name == name))
    return value


def save(db: sa.Connection, name: str, value: int) -> None:
    if not db.execute(marks.update().where(marks.c.name == name).values(value=value)).rowcount:
        db.execute(marks.insert().values(name=name, value=value))


def remove(db: sa.Connection, name: str) -> None:
    db.execute(marks.delete().where(marks.c.name == name))


def names_after(db: sa.Connection, prefix: str) -> list[str]:
    """The rest of each name that has this prefix."""
    found = db.scalars(sa.select(marks.c.name).where(marks.c.name.startswith(prefix, autoescape=True)))
    return [name.removeprefix(prefix) for name in found]
