"""The demo: a real campaign, with the bundled patches as its submissions."""

import logging
import shutil
import sys
from itertools import count
from pathlib import Path

from dagster_project.direct import work_off
from domain.contest.leaderboard import ContestRow
from domain.contest.manifest import Manifest
from domain.contest.records import Campaign
from paddock import demo
from resources.processes import require
from services.contest.campaigns import list_campaigns, open_campaign, read_manifest
from services.contest.standings import contest_leaderboard
from services.contest.submissions import receive_file, submit
from services.platform import Platform

log = logging.getLogger("paddock")

SUBMITTER = "demo"


def run_demo(workload: Path | None) -> tuple[Campaign, list[ContestRow]]:
    manifest, pool = read_manifest(demo.CAMPAIGN, workload)
    platform = Platform()
    require("git")
    if not platform.baseline(manifest).is_ready:
        require("g++")
        log.info("Building vLLM for this CPU. That takes some minutes, once; if it is interrupted, it resumes")
    campaign = open_campaign(platform, _named(platform, manifest), pool)
    log.info("The campaign %s is open, on %s", campaign.name, manifest.model.repo)
    for file in demo.PATCHES:
        patch, _ = submit(platform, receive_file(file), campaign.name, SUBMITTER)
        log.info("Submitted %s as %s", file.name, patch.id)
    work_off(platform)
    return campaign, contest_leaderboard(platform, campaign.name)


def next_steps(campaign: Campaign, rows: list[ContestRow]) -> list[str]:
    command = "paddock" if shutil.which("paddock") == sys.argv[0] else sys.argv[0]
    shown = next((row for row in rows if row.status == "disqualified"), rows[0])
    steps = {
        f"status {shown.submission_id}": "its twelve stages, with the evidence",
        'sql "from round_entries"': "the measurements, in DuckDB",
        "up": "the Dagster UI, and unattended judging",
        f"campaign source {campaign.name} my-vllm": "a checkout to write your own patch in",
        f"submit my.patch --campaign {campaign.name} --wait": "challenge the leader",
    }
    return [f"  {command} {step:{max(map(len, steps))}}  # {purpose}" for step, purpose in steps.items()]


def _named(platform: Platform, manifest: Manifest) -> Manifest:
    """A demo that was interrupted goes on. After one that finished comes demo-2, so that nothing is overwritten."""
    existing = {campaign.name: campaign for campaign in list_campaigns(platform)}
    for number in count(1):
        named = manifest.model_copy(update={"name": f"{manifest.name}-{number}" if number > 1 else manifest.name})
        if (campaign := existing.get(named.name)) is None:
            break
        if campaign.manifest == named and not campaign.closed_at:
            own = [row for row in contest_leaderboard(platform, campaign.name) if row.submitter == SUBMITTER]
            if len(own) < len(demo.PATCHES) or any(row.status == "pending" for row in own):
                break
    return named
