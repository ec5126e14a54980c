"""Tries a patch with the real steps of one round and the audit, unranked."""

from pathlib import Path

from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.records import round_id
from paddock.domain.contest.status import PatchStatus
from paddock.domain.errors import Refused
from paddock.services.contest import rounds
from paddock.services.contest.pools import read_pool, require_prompts
from paddock.services.contest.seats import Seating
from paddock.services.contest.standings import patch_status
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform
from paddock.services.trials.scratch import gate_and_build, scratch_campaign


def try_patch(
    host: Platform, bundle: CampaignBundle, received: Received, submitter: str, workload: Path | None = None
) -> PatchStatus:
    """`workload` replaces the campaign's prompts."""
    if (pool := read_pool(workload, bundle.manifest) if workload else bundle.pool) is None:
        raise Refused(f"The prompts of {bundle.manifest.name} are private. Give your own, with --workload FILE.")
    needed = bundle.manifest.workload.prompts_per_round
    require_prompts(pool, needed, str(workload), "a round draws", manifest=bundle.manifest)
    with scratch_campaign(host, "try", bundle, pool) as (scratch, campaign):
        patch = gate_and_build(scratch, campaign, received, submitter)
        if patch.status == "pending":
            rounds.prepare_baseline(scratch, rounds.open_round(scratch, round_id(campaign.name, 1)).id)
            seating = Seating(scratch, patch.id, audit=True)
            seating.stress()
            seating.judge()
        status = patch_status(scratch, patch.id)
    return status.but(id="try", submission_id="try", rank=None, round_id=None, log=None, rounds=())
