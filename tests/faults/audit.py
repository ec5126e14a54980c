"""What must hold once the platform has recovered."""

from collections import Counter

from paddock import query
from paddock.adapters.ledger import claims, leases, patches, submissions
from paddock.domain.contest.stages import STAGES
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform
from tests.command_line import living, processes_of

KEPT = {
    "submissions": "id, submitter",
    "stage_events": "id, submission_id, stage",
    "votes": "*",
    "launches": "*",
}


def records(home):
    """The rows that are never to be deleted or changed."""
    with Platform(home).ledger.read() as db:
        return {
            f"{table} {row}" for table in KEPT for row in db.exec_driver_sql(f"SELECT {KEPT[table]} FROM {table}").all()
        }


def stages(platform, submission_id):
    with platform.ledger.read() as db:
        return [event.stage for event in submissions.events(db, submission_id)]


def check_patch(platform, patch_id, status, last_stage):
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
    assert patch.status == status, patch.reason
    assert stages(platform, patch_id) == list(STAGES[: STAGES.index(last_stage) + 1])
    if patch.image_digest:
        assert platform.registry.verify(patch.image_digest)
    if status != "pending":
        assert verify(platform, patch_id).ok


def check_at_rest(platform):
    with platform.ledger.read() as db:
        assert (claims.live(db), leases.every(db)) == ([], [])
        events = Counter(db.exec_driver_sql("SELECT submission_id, stage FROM stage_events").all())
    assert not living(processes_of(platform.home))
    assert Counter(query("SELECT submission_id, stage FROM stage_events").rows()) == events
