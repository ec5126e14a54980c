"""Shows each submission and its status in Dagster within a second or two, whatever holds the device.

After a restore or an upgrade, `catch_up` fills in what Dagster's history lacks.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import dagster as dg
import sqlalchemy as sa

from dagster_project.assets.arena.standing import standing as model_standing
from dagster_project.assets.contest.admission import gate_artifact, gate_source, patch_artifact, patched_source
from dagster_project.assets.contest.standing import report_standing, standing
from dagster_project.assets.partitions import models, patches
from dagster_project.assets.step import Report, events
from paddock.adapters.ledger import boards, publication, submissions
from paddock.adapters.ledger.publication import STANDING, STATUS
from paddock.adapters.locks import Taken
from paddock.domain.errors import PlatformFault
from paddock.services.arena.arenas import list_arenas
from paddock.services.arena.progress import get_model
from paddock.services.platform import Platform
from paddock.services.scheduling.early_gates import was_gated_early

# Dagster's daemon ticks a sensor every 5 s at best, so a tick leaves a thread that lasts until after the next.
FOLLOW_SECONDS, PAUSE_SECONDS = 30, 1
# Each call takes the newest, so a long backlog holds up no new submission.
_AT_ONCE = 10
# A new name has everything reported again, as a change to what the events hold or to their assets' inputs needs.
_DONE = "paddock/partitions_reported/2"


def report_changes(platform: Platform, instance: dg.DagsterInstance) -> None:
    with platform.ledger.read() as db:
        changed = dict(reversed(publication.latest_statuses(db, _AT_ONCE).items()))
        of_patches = [key for key in changed if submissions.track_of(db, key) == "contest"]
    instance.add_dynamic_partitions(str(patches.name), of_patches)
    instance.add_dynamic_partitions(str(models.name), [key for key in changed if key not in of_patches])
    # `publish` takes the same lock, so an older standing never follows a newer one.
    with suppress(Taken), platform.locks.held(STANDING, wait=False):
        for key, revision in changed.items():
            for asset, report in (_of_patch if key in of_patches else _of_model)(platform, key):
                for event in events(instance, asset.key, key, report):
                    # Outside runs, Dagster stores one result of a check for each partition. A run reports any other.
                    with suppress(sa.exc.IntegrityError):
                        instance.report_runless_asset_event(event)
            with platform.ledger.write() as db:
                publication.mark_published(db, STATUS, key, revision)


def follow(platform: Platform, open_instance: Callable[[], dg.DagsterInstance]) -> None:
    """Goes on reporting in the background. The instance is costly to open, so that waits for news."""
    started = time.monotonic()

    def look() -> None:
        # The next tick meets the same fault, and shows it.
        with suppress(PlatformFault):
            while time.monotonic() < started + FOLLOW_SECONDS:
                time.sleep(PAUSE_SECONDS)
                with platform.ledger.glance() as db:
                    has_news = bool(publication.latest_statuses(db, 1))
                if has_news:
                    # Entering an instance would make it the whole process's.
                    instance = open_instance()
                    try:
                        report_changes(platform, instance)
                    finally:
                        instance.dispose()

    threading.Thread(target=look, daemon=True).start()


def catch_up(platform: Platform, instance: dg.DagsterInstance) -> None:
    """Has `rate` and `publish` report every partition, once for each Dagster instance."""
    if instance.daemon_cursor_storage.get_cursor_values({_DONE}):
        return
    # Imported competitors have a set of their own now. Their past events stay with the asset arena/standing.
    imported = tuple(f"{arena.name}:" for arena in list_arenas(platform))
    for key in (key for key in instance.get_dynamic_partitions(str(models.name)) if key.startswith(imported)):
        instance.delete_dynamic_partition(str(models.name), key)
    with platform.ledger.write() as db:
        publication.mark_all_stale(db)
        boards.forget_reported(db)
    instance.daemon_cursor_storage.set_cursor_values({_DONE: "true"})


def _of_patch(platform: Platform, patch_id: str) -> Iterator[tuple[dg.AssetsDefinition, Report]]:
    if was_gated_early(platform, patch_id):
        yield patch_artifact, gate_artifact(platform, patch_id)
        yield patched_source, gate_source(platform, patch_id)
    report = report_standing(platform, patch_id)
    # `publish` follows a seat at once, which saves the check's one result for a later withdrawal.
    yield standing, replace(report, checks=[each for each in report.checks if each.evidence["status"] != "scored"])


def _of_model(platform: Platform, model_id: str) -> Iterator[tuple[dg.AssetsDefinition, Report]]:
    shown = get_model(platform, model_id).model_dump(include={"status", "stage", "reason", "submitter"})
    yield model_standing, Report(observed=shown)
