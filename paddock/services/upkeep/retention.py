"""Which images a home can do without, and which parts of the cache it cannot."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from paddock.adapters.building.releases import source_folder
from paddock.adapters.ledger import campaigns, patches, rounds
from paddock.services.platform import Platform


def spent_images(db: sa.Connection, before: datetime) -> set[str]:
    """The images of patches that ended before this time, never led, and can never be seated again.

    A verdict names its image by digest, and `verify` does not read it. Materialising `engine_image` builds it again.
    """
    spent, wanted = set[str | None](), set[str | None]()
    seated = {seat.submission_id for each in rounds.open_rounds(db) for seat in rounds.seats_of_round(db, each.id)}
    for campaign in campaigns.every(db):
        protected = seated | {change.submission_id for change in campaigns.leader_history(db, campaign.name)}
        wanted |= {campaign.baseline_image, campaign.unpatched_image}
        for patch in patches.of_campaign(db, campaign.name):
            is_over = patch.status != "pending" and patch.updated_at < before and patch.id not in protected
            if is_over and patch.status == "scored":
                # One that beat the baseline is seated again if its rival withdraws.
                seat = rounds.latest_verdicts(db, [patch.id]).get(patch.id)
                score = seat and seat.verdict and seat.verdict.score
                is_over = not score or score.value <= campaign.manifest.scoring.margin
            (spent if is_over else wanted).add(patch.image_digest)
    return {digest for digest in spent - wanted if digest}


def needed_in_cache(platform: Platform) -> Iterator[Path]:
    """What may not be had again: the source on which `verify` repeats the gates, and all of an open campaign's."""
    with platform.ledger.read() as db:
        every, waiting = campaigns.every(db), {patch.campaign for patch in patches.pending(db)}
    for campaign in every:
        manifest = campaign.manifest
        yield source_folder(platform.home.cache, manifest.baseline)
        if campaign.closed_at is None or campaign.name in waiting:
            yield from platform.baseline(manifest).folders
            for model in filter(None, (manifest.model, manifest.draft)):
                folder = platform.hub.snapshot_folder(model.repo, model.revision)
                yield from folder.parent.glob(f"{folder.name}*")
