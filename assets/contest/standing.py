from collections.abc import Iterator
from dataclasses import replace

from dagster_project.assets.contest.admission import engine_image
from dagster_project.assets.contest.judging import round_result, verdict
from dagster_project.assets.partitions import patches
from dagster_project.assets.step import Report, step
from paddock.adapters.ledger import patches as patches_in_ledger
from paddock.adapters.ledger import publication
from paddock.domain.checks import Check
from paddock.services.contest.standings import patch_status
from paddock.services.platform import Platform

CHECKS = {"accepted": "The patch was scored, and not rejected or disqualified. One that waits has no result yet."}
_SHOWN = {"status", "reason", "submitter", "name", "leader", "score", "score_low", "score_high", "round_id"}


def report_standing(platform: Platform, patch_id: str) -> Report:
    patch = patch_status(platform, patch_id)
    with platform.ledger.read() as db:
        shown = {**patch.model_dump(include=_SHOWN), "last_stage_passed": patches_in_ledger.get(db, patch_id).stage}
    if patch.status == "pending":
        # One that waits for a further seat has a standing already, which must not go on saying that it is scored.
        return Report(shown) if patch.round_id else Report(observed=shown)
    evidence = {"status": patch.status} | ({"warning": patch.reason} if patch.status == "cancelled" else {})
    passed = patch.status in ("scored", "cancelled")
    return Report(shown, [Check(name="accepted", passed=passed, reason=patch.reason, evidence=evidence)])


def _changed(platform: Platform) -> Iterator[tuple[str, Report]]:
    with platform.ledger.read() as db:
        stale, statuses = publication.stale(db, publication.STANDING), publication.stale(db, publication.STATUS)
    for patch_id, revision in stale.items():
        with platform.locks.held(publication.STANDING):
            yield patch_id, (report := replace(report_standing(platform, patch_id), observed=None))
        with platform.ledger.write() as db:
            publication.mark_published(db, publication.STANDING, patch_id, revision)
            if report.metadata and patch_id in statuses:
                publication.mark_published(db, publication.STATUS, patch_id, statuses[patch_id])


@step("contest/standing", patches, deps=[engine_image, verdict, round_result], checks=CHECKS, update=_changed)
def standing(platform: Platform, patch_id: str) -> Report:
    """How a patch ended, its latest score, and whether it leads. One that waits has only observations."""
    return report_standing(platform, patch_id)
