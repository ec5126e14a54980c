"""Tries a patch with the real steps, in a scratch home that is thrown away."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from domain.contest.records import Campaign, round_id
from domain.contest.workload import Pool
from domain.plan import Work
from resources.home import Home
from services import work
from services.contest import intake, rounds
from services.contest.campaigns import open_campaign
from services.contest.seats import Seating
from services.contest.standings import PatchStatus, patch_status
from services.contest.submissions import Received, submit
from services.platform import Platform
from services.quiet import alone

TRIAL = Work("try")


def try_patch(platform: Platform, campaign: Campaign, received: Received, submitter: str) -> PatchStatus:
    # It takes the real home's device, so that it neither disturbs a round nor is disturbed by one.
    with work.holding(platform, TRIAL), alone(platform), tempfile.TemporaryDirectory(prefix="paddock-try-") as folder:
        with suppress(FileNotFoundError):
            shutil.copy(platform.home.root / "paddock.toml", folder)
        scratch = Platform(Home(Path(folder), platform.home.cache))
        pool = platform.objects.load(Pool, campaign.manifest.workload.sha256)
        open_campaign(scratch, campaign.manifest.model_copy(update={"deadline": None}), pool)
        patch, _ = submit(scratch, received, campaign.name, submitter)
        with work.holding(scratch, TRIAL):
            intake.verify_artifact(scratch, patch.id)
            intake.patch_source(scratch, patch.id)
            if intake.build_image(scratch, patch.id):
                rounds.prepare_baseline(scratch, rounds.open_round(scratch, round_id(campaign.name, 1)).id)
                seating = Seating(scratch, patch.id)
                seating.stress()
                seating.judge()
                scratch.engines.reap(keep=())
        status = patch_status(scratch, patch.id)
    return status.model_copy(update={"id": "try", "submission_id": "try", "rank": None, "round_id": None, "log": None})
