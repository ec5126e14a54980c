"""Following work that another process does."""

import logging
import time

from paddock.services.platform import Platform
from paddock.services.scheduling.server import is_up
from paddock.services.scheduling.watching import EventWatcher, is_settled
from paddock.services.scheduling.worker import run_worker

log = logging.getLogger("paddock")


def await_verdict(platform: Platform, submission_id: str) -> None:
    """Waits until the submission has settled. Without `paddock up`, it starts a worker."""
    log.info("Waiting for %s to settle", submission_id)
    watcher = EventWatcher(platform, submission_id)
    while is_up(platform.home):
        settled = is_settled(platform, submission_id)
        for line in watcher.new_lines():
            log.info("%s", line)
        if settled:
            return
        time.sleep(1)
    if not is_settled(platform, submission_id):
        run_worker(platform, submission_id)
