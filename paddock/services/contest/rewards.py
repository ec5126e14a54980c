"""A campaign's rewards, from the history of its lead. Paddock pays nothing itself."""

from collections.abc import Iterator

from paddock.adapters.clock import now
from paddock.adapters.ledger import campaigns, counters, patches, publication
from paddock.domain.contest.rewards import rewards
from paddock.services.platform import Platform
from paddock.services.tables.contest_rows import RewardRow

REFRESH_SECONDS = 3600


def reward_rows(platform: Platform, name: str) -> Iterator[RewardRow]:
    """A lead earns until its campaign is closed. One that proved to be a copy, or wrong, has earned nothing."""
    with platform.ledger.read() as db:
        campaign, history = campaigns.get(db, name), campaigns.leader_history(db, name)
        leaders = [patches.get(db, change.submission_id) for change in history if change.submission_id]
    earning = [patch for patch in leaders if not patch.copy_of and patch.status != "disqualified"]
    until, rules = campaign.closed_at or now(), campaign.manifest.rewards
    half_life_hours = rules.half_life_hours if rules else None
    earned = rewards(history, {patch.id: patch.author for patch in earning}, until, half_life_hours)
    for author, patch in {patch.author: patch for patch in earning}.items():
        if reward := earned.get(author):
            figures = reward.but(rate=0) if campaign.closed_at else reward
            yield RewardRow(campaign=name, hotkey=patch.hotkey, submitter=patch.submitter, as_of=until, **dict(figures))


def age_rewards(platform: Platform) -> None:
    """Marks rewards that are an hour old as stale. They grow with time, which no write to the ledger tells of."""
    at = int(now().timestamp())
    with platform.ledger.read() as db:
        due = [
            campaign.name
            for campaign in campaigns.every(db)
            if campaign.leader_id and not campaign.closed_at
            if at - (counters.find(db, f"rewards {campaign.name}") or 0) >= REFRESH_SECONDS
            if at - campaigns.leader_history(db, campaign.name)[-1].at.timestamp() >= REFRESH_SECONDS
        ]
    for name in due:
        with platform.ledger.write() as db:
            counters.save(db, f"rewards {name}", at)
            publication.changed(db, "earnings", campaign=name)
