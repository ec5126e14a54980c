from collections.abc import Iterator

from assets.contest.engine_image import engine_image
from assets.contest.round_result import round_result
from assets.contest.verdict import verdict
from assets.partitions import patches
from assets.step import Report, step
from paddock.adapters.ledger import publication
from paddock.domain.checks import Check
from paddock.services.contest.standings import patch_status
from paddock.services.platform import Platform

CHECKS = {"accepted": "The patch was scored, and not rejected or disqualified. One that waits has no result yet."}
_SHOWN = {"status", "reason", "submitter", "name", "leader", "score", "score_low", "score_high", "round_id"}


def _report(platform: Platform, patch_id: str) -> Report:
    if (patch := patch_status(platform, patch_id)).status == "pending":
        return Report()
    evidence = {"status": patch.status} | ({"warning": patch.reason} if patch.status == "cancelled" else {})
    passed = patch.status in ("scored", "cancelled")
    check = Check(name="accepted", passed=passed, reason=patch.reason, evidence=evidence)
    return Report(patch.model_dump(include=_SHOWN), [check])


def _changed(platform: Platform) -> Iterator[tuple[str, Report]]:
    with platform.ledger.read() as db:
        stale = publication.stale(db, publication.STANDING)
    yield from ((patch_id, _report(platform, patch_id)) for patch_id in stale)
    with platform.ledger.write() as db:
        for patch_id, revision in stale.items():
            publication.mark_published(db, publication.STANDING, patch_id, revision)


@step("contest/standing", patches, deps=[engine_image, verdict, round_result], checks=CHECKS, update=_changed)
def standing(platform: Platform, patch_id: str) -> Report:
    """How a patch ended, its latest score, and whether it leads. A patch that waits has none."""
    return _report(platform, patch_id)
