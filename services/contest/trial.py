"""Tries a patch with the real steps of one round, unranked."""

from pathlib import Path

from domain.contest.kit import Kit
from domain.contest.records import round_id
from domain.contest.status import PatchStatus
from domain.errors import Refused
from services.contest import rounds
from services.contest.campaigns import read_pool, require_prompts
from services.contest.scratch import gate_and_build, scratch_campaign
from services.contest.seats import Seating
from services.contest.standings import patch_status
from services.contest.submissions import Received
from services.platform import Platform


def try_patch(
    host: Platform, kit: Kit, received: Received, submitter: str, workload: Path | None = None
) -> PatchStatus:
    """`workload` replaces the campaign's prompts."""
    if (pool := read_pool(workload) if workload else kit.pool) is None:
        raise Refused(f"The prompts of {kit.manifest.name} are private. Give your own, with --workload FILE.")
    require_prompts(pool, kit.manifest.workload.prompts_per_round, str(workload), "a round draws")
    with scratch_campaign(host, "try", kit, pool) as (scratch, campaign):
        patch = gate_and_build(scratch, campaign, received, submitter)
        if patch.status == "pending":
            rounds.prepare_baseline(scratch, rounds.open_round(scratch, round_id(campaign.name, 1)).id)
            seating = Seating(scratch, patch.id)
            seating.stress()
            seating.judge()
        status = patch_status(scratch, patch.id)
    return status.but(id="try", submission_id="try", rank=None, round_id=None, log=None, rounds=())
