"""What was read from a chain, and how far."""

import sqlalchemy as sa

from paddock.adapters.ledger import counters, publication
from paddock.adapters.ledger.schema import chain_records, records
from paddock.domain.contest.chain import ChainRecord


def add(db: sa.Connection, record: ChainRecord) -> None:
    db.execute(chain_records.insert().values(record.model_dump()))
    publication.changed(db, "chain_records", netuid=str(record.netuid))


def of_subnet(db: sa.Connection, netuid: int) -> list[ChainRecord]:
    """Oldest first."""
    query = chain_records.select().where(chain_records.c.netuid == netuid).order_by(*chain_records.primary_key)
    return records(db, ChainRecord, query)


def refused(db: sa.Connection, limit: int) -> list[ChainRecord]:
    """Newest first."""
    query = chain_records.select().where(chain_records.c.reason.is_not(None)).order_by(chain_records.c.block.desc())
    return records(db, ChainRecord, query.limit(limit))


def last_block(db: sa.Connection, netuid: int) -> int | None:
    return counters.find(db, f"subnet {netuid}")


def set_last_block(db: sa.Connection, netuid: int, number: int) -> None:
    counters.save(db, f"subnet {netuid}", number)
