"""Fills in what Dagster's history lacks after a restore, or after an upgrade from unpartitioned tables."""

import dagster as dg

from assets.partitions import models
from paddock.adapters.ledger import boards, publication
from paddock.services.platform import Platform

_DONE = "paddock/partitions_reported"


def catch_up(platform: Platform, instance: dg.DagsterInstance) -> None:
    """Has `rate` and `publish` report every partition, once for each Dagster instance."""
    if instance.daemon_cursor_storage.get_cursor_values({_DONE}):
        return
    # Imported competitors have a set of their own now. Their past events stay with the asset arena/standing.
    for key in (key for key in instance.get_dynamic_partitions(str(models.name)) if ":" in key):
        instance.delete_dynamic_partition(str(models.name), key)
    with platform.ledger.write() as db:
        publication.mark_all_stale(db)
        boards.forget_reported(db)
    instance.daemon_cursor_storage.set_cursor_values({_DONE: "true"})
