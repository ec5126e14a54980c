"""The demo: a real campaign, with the bundled patches as its submissions."""

import logging
from pathlib import Path

from paddock import demo
from paddock.adapters.processes import require
from paddock.demo.preparing import announce_build, names_from
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign
from paddock.services.contest.campaigns import list_campaigns, open_campaign, read_manifest
from paddock.services.contest.standings import contest_leaderboard
from paddock.services.contest.submissions import receive_file, submit
from paddock.services.platform import Platform
from paddock.services.scheduling.worker import run_worker

log = logging.getLogger("paddock")


def run_demo(workload: Path | None) -> tuple[Campaign, list[ContestRow]]:
    manifest, pool = read_manifest(demo.CAMPAIGN, workload)
    platform = Platform()
    require("git")
    announce_build(platform.baseline(manifest))
    campaign = open_campaign(platform, _named(platform, manifest), pool)
    log.info("The campaign %s is open, on %s", campaign.name, manifest.model.repo)
    for file in demo.PATCHES:
        patch, _ = submit(platform, receive_file(file), campaign.name, demo.SUBMITTER)
        log.info("Submitted %s as %s", file.name, patch.id)
    run_worker(platform)
    return campaign, contest_leaderboard(platform, campaign.name)


def next_steps(campaign: Campaign, rows: list[ContestRow]) -> dict[str, str]:
    shown = next((row for row in rows if row.status == "disqualified"), rows[0])
    return {
        f"status {shown.submission_id}": "its twelve stages, with the evidence",
        f"verify {rows[0].submission_id}": "its verdict, worked out again from the evidence",
        'sql "from round_entries"': "the measurements, in DuckDB",
        "up": "the portal, the Dagster UI, and unattended judging",
        f"campaign source {campaign.name} my-vllm": "a checkout to write your own patch in",
        f"submit my.patch --campaign {campaign.name} --wait": "challenge the leader",
        "demo arena": "the other track: models, battles and ratings",
    }


def _named(platform: Platform, manifest: Manifest) -> Manifest:
    existing = {campaign.name: campaign for campaign in list_campaigns(platform)}

    def is_free(named: Manifest) -> bool:
        if (campaign := existing.get(named.name)) is None or campaign.manifest != named or campaign.closed_at:
            return campaign is None
        own = [row for row in contest_leaderboard(platform, named.name) if row.submitter == demo.SUBMITTER]
        return len(own) < len(demo.PATCHES) or any(row.status == "pending" for row in own)

    return next(filter(is_free, (manifest.model_copy(update={"name": name}) for name in names_from(manifest.name))))
