"""Rounds, their seats, and each seat's launches."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import launches, record, records, rounds, seats
from paddock.domain.contest.records import Round, Seat
from paddock.domain.errors import NotFound

_SEATS = seats.select().join(rounds).order_by(rounds.c.number, seats.c.position)
_IDS_IN_A_QUERY = 1000


def add(db: sa.Connection, round_: Round, seated: Sequence[Seat]) -> None:
    db.execute(rounds.insert().values(round_.model_dump()))
    db.execute(seats.insert(), [seat.model_dump() for seat in seated])
    _changed(db, "rounds", round_.id)


def find(db: sa.Connection, round_id: str) -> Round | None:
    return record(db, Round, rounds.select().where(rounds.c.id == round_id))


def get(db: sa.Connection, round_id: str) -> Round:
    if round_ := find(db, round_id):
        return round_
    raise NotFound(f'No round has the id "{round_id}".')


def open_rounds(db: sa.Connection) -> list[Round]:
    return records(db, Round, rounds.select().where(rounds.c.closed_at.is_(None)))


def of_campaign(db: sa.Connection, campaign: str, numbers: range = range(2**31)) -> list[Round]:
    wanted = (rounds.c.campaign == campaign, rounds.c.number.between(numbers.start, numbers.stop - 1))
    return records(db, Round, rounds.select().where(*wanted).order_by(rounds.c.number))


def held(db: sa.Connection, campaign: str) -> int:
    return db.scalar(sa.select(sa.func.max(rounds.c.number)).where(rounds.c.campaign == campaign)) or 0


def update(db: sa.Connection, round_id: str, **values: Any) -> None:
    db.execute(rounds.update().where(rounds.c.id == round_id).values(values))
    _changed(db, "rounds", round_id)


def seats_of_round(db: sa.Connection, round_id: str) -> list[Seat]:
    return _seats(db, seats.c.round_id == round_id)


def seats_of_patch(db: sa.Connection, patch_id: str) -> list[Seat]:
    """A patch's seats, oldest first."""
    return _seats(db, seats.c.submission_id == patch_id)


def latest_verdicts(db: sa.Connection, patch_ids: Sequence[str]) -> dict[str, Seat]:
    """Each patch's last seat with a verdict. A void round's scores do not count, but its wrong answers do."""
    stands = (seats.c.verdict.is_not(None), sa.or_(~rounds.c.void, seats.c.status == "disqualified"))
    parts = (patch_ids[at : at + _IDS_IN_A_QUERY] for at in range(0, len(patch_ids), _IDS_IN_A_QUERY))
    return {seat.submission_id: seat for part in parts for seat in _seats(db, seats.c.submission_id.in_(part), *stands)}


def get_seat(db: sa.Connection, round_id: str, patch_id: str) -> Seat:
    return _seats(db, seats.c.round_id == round_id, seats.c.submission_id == patch_id)[0]


def settle_seat(db: sa.Connection, seat: Seat, **values: Any) -> bool:
    """Gives a seat its outcome. False if it was settled already, and then nothing changes."""
    this = (seats.c.round_id == seat.round_id, seats.c.submission_id == seat.submission_id)
    if settled := db.execute(seats.update().where(*this, seats.c.status == "pending").values(values)).rowcount == 1:
        _changed(db, "seats", seat.round_id)
    return settled


def add_launch(db: sa.Connection, seat: Seat, attempt: int, evidence: str) -> None:
    values = {"round_id": seat.round_id, "submission_id": seat.submission_id, "attempt": attempt, "evidence": evidence}
    db.execute(launches.insert().values(values))
    _changed(db, "launches", seat.round_id)


def launch_evidence(db: sa.Connection, seat: Seat) -> list[str]:
    this = (launches.c.round_id == seat.round_id, launches.c.submission_id == seat.submission_id)
    return list(db.scalars(sa.select(launches.c.evidence).where(*this).order_by(launches.c.attempt)))


def _changed(db: sa.Connection, kind: str, round_id: str) -> None:
    publication.changed(db, kind, round=round_id, campaign=round_id.rpartition("-r")[0])


def _seats(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Seat]:
    return records(db, Seat, _SEATS.where(*conditions))
