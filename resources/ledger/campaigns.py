"""Campaigns."""

from typing import Any

import sqlalchemy as sa

from domain.contest.records import Campaign
from domain.errors import NotFound
from resources.ledger.schema import campaigns


def add(db: sa.Connection, campaign: Campaign) -> None:
    db.execute(
        campaigns.insert().values({**campaign.model_dump(), "manifest": campaign.manifest.model_dump(mode="json")})
    )


def find(db: sa.Connection, name: str) -> Campaign | None:
    row = db.execute(campaigns.select().where(campaigns.c.name == name)).first()
    return Campaign.model_validate(row._asdict()) if row else None


def get(db: sa.Connection, name: str) -> Campaign:
    if campaign := find(db, name):
        return campaign
    names = ", ".join(campaign.name for campaign in every(db))
    way_out = f"There are: {names}." if names else "Open one with `paddock campaign create`."
    raise NotFound(f'No campaign is named "{name}". {way_out}')


def every(db: sa.Connection) -> list[Campaign]:
    rows = db.execute(campaigns.select().order_by(campaigns.c.opened_at))
    return [Campaign.model_validate(row._asdict()) for row in rows]


def update(db: sa.Connection, name: str, **values: Any) -> None:
    db.execute(campaigns.update().where(campaigns.c.name == name).values(values))
