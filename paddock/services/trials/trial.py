"""Tries a patch with the real steps of one round and the audit, unranked."""

import logging
import time

from paddock.adapters.servers import server_of
from paddock.domain.comparison.record import Comparison
from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.records import round_id
from paddock.domain.contest.status import PatchStatus
from paddock.domain.errors import Refused
from paddock.domain.traffic.formats import GivenWorkload
from paddock.services.contest import rounds
from paddock.services.contest.engines import baseline_owner
from paddock.services.contest.pools import read_pool
from paddock.services.contest.seats import Seating
from paddock.services.contest.standings import patch_status
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform
from paddock.services.trials.keeping import comparison_of_seat, keep
from paddock.services.trials.profiling import with_profile
from paddock.services.trials.scratch import gate_and_build, scratch_campaign

log = logging.getLogger("paddock")


class Tried(PatchStatus):
    """`comparison` is what was kept. It is None for a patch that never ran."""

    comparison: Comparison | None = None


def try_patch(
    host: Platform,
    bundle: CampaignBundle,
    received: Received,
    submitter: str,
    workload: GivenWorkload | None = None,
    profile: bool = False,
) -> Tried:
    """`workload` replaces the campaign's prompts."""
    if (pool := read_pool(workload, bundle.manifest) if workload else bundle.pool) is None:
        raise Refused(f"The prompts of {bundle.manifest.name} are private. Give your own, with --workload FILE.")
    kept = None
    _require_a_safe_build(host, bundle)
    with scratch_campaign(host, "try", bundle, pool, keeps_evidence=True) as (scratch, campaign):
        log.info("Trying it alone in a copy of %s. The ids below are the copy's, and nothing is ranked", campaign.name)
        started, patch = time.monotonic(), gate_and_build(scratch, campaign, received, submitter)
        if patch.status == "pending":
            rounds.prepare_baseline(scratch, rounds.open_round(scratch, round_id(campaign.name, 1)).id)
            seating = Seating(scratch, patch.id, audit=True)
            seating.stress()
            if seating.judge().verdict:
                result = comparison_of_seat(scratch, patch.id).but(kind="try", seconds=time.monotonic() - started)
                if running := scratch.engines.running(baseline_owner(seating.seat.round_id), 0):
                    result = result.but(a=result.a.but(log=host.objects.put(running.log().encode())))
                if profile and result.score:
                    result = with_profile(result, seating.rig, seating.reference)
                kept = keep(host, result)
        status = patch_status(scratch, patch.id)
    unranked = {"id": "try", "submission_id": "try", "rank": None, "round_id": None, "log": None, "rounds": ()}
    return Tried(**dict(status) | unranked, comparison=kept)


def _require_a_safe_build(host: Platform, bundle: CampaignBundle) -> None:
    """A baseline is built outside the sandbox, so another operator's edits may reach only its package."""
    package = server_of(bundle.manifest.baseline).tree.folder
    outside = [path for path in bundle.baseline_edits.files if not path.startswith(package)]
    if outside and not host.objects.is_intact(str(bundle.manifest.baseline.edits)):
        raise Refused(
            f"The baseline of {bundle.manifest.name} has its own {outside[0]}, and building that could run any code "
            "here. Get it with `paddock campaign source`, read it, and use `paddock compare --trust` on that checkout."
        )
