"""Campaigns, the seeds of their rounds, and who led them when."""

import secrets
from typing import Any

import sqlalchemy as sa

from paddock.adapters.ledger import publication
from paddock.adapters.ledger.schema import campaigns, lead_changes, record, records, seeds
from paddock.domain.contest.records import Campaign, LeadChange
from paddock.domain.errors import NotFound


def add(db: sa.Connection, campaign: Campaign) -> None:
    values = {**campaign.model_dump(), "manifest": campaign.manifest.model_dump(mode="json")}
    db.execute(campaigns.insert().values(values))
    publication.changed(db, "campaigns", campaign=campaign.name)


def find(db: sa.Connection, name: str) -> Campaign | None:
    return record(db, Campaign, campaigns.select().where(campaigns.c.name == name))


def get(db: sa.Connection, name: str) -> Campaign:
    if campaign := find(db, name):
        return campaign
    names = ", ".join(campaign.name for campaign in every(db))
    way_out = f"There are: {names}." if names else "Open one with `paddock campaign create`."
    raise NotFound(f'No campaign is named "{name}". {way_out}')


def every(db: sa.Connection) -> list[Campaign]:
    return records(db, Campaign, campaigns.select().order_by(campaigns.c.opened_at))


def update(db: sa.Connection, name: str, **values: Any) -> None:
    db.execute(campaigns.update().where(campaigns.c.name == name).values(values))
    publication.changed(db, "campaigns", campaign=name)


def seed(db: sa.Connection, name: str, round_number: int) -> str:
    """A round's seed, which is a secret until that round closes."""
    this = (seeds.c.campaign == name, seeds.c.round_number == round_number)
    return str(db.execute(sa.select(seeds.c.seed).where(*this)).scalar_one())


def add_seed(db: sa.Connection, name: str, round_number: int) -> None:
    db.execute(seeds.insert().values(campaign=name, round_number=round_number, seed=secrets.token_hex(32)))


def change_lead(db: sa.Connection, change: LeadChange) -> None:
    db.execute(lead_changes.insert().values(change.model_dump()))
    update(db, change.campaign, leader_id=change.submission_id)
    publication.changed(db, "lead_changes", campaign=change.campaign)


def leader_history(db: sa.Connection, name: str) -> list[LeadChange]:
    columns = (lead_changes.c[field] for field in LeadChange.model_fields)
    query = sa.select(*columns).where(lead_changes.c.campaign == name).order_by(lead_changes.c.id)
    return records(db, LeadChange, query)
