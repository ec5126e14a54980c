"""A submitter's commands, at a portal. `LocalBackend` has each method that a command calls."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import httpx

from paddock.client import Client
from paddock.domain.arena.answers import ChatReply
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.rows import ArenaRow
from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.commitment import Commitment
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.records import only_open
from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.contest.status import CampaignStatus, GateReport, Submitted
from paddock.domain.errors import Busy, PlatformFault, Refused
from paddock.domain.listing import Listed
from paddock.services.contest.submissions import Received

log = logging.getLogger("paddock")

POLL_SECONDS, LONGEST_SILENCE_SECONDS = 2, 120


class RemoteBackend(Client):
    who_works = "The portal"

    def campaign(self, name: str | None) -> CampaignStatus:
        if name is None:
            return only_open([each for each in self.campaigns() if each.status == "open"])
        return super().campaign(name)

    def kit(self, campaign: str | None) -> CampaignBundle:
        return super().kit(self.campaign(campaign).name)

    def check_entry(self, name: str | None, received: Received) -> GateReport:
        return self.check(self.campaign(name).name, _bytes(received), received.name)

    def submit_entry(self, name: str, received: Received, who: str | None, signed: Commitment | None) -> Submitted:
        return self.submit_patch(name, _bytes(received), received.name, commitment=signed, submitter=who)

    def own_name(self) -> str:
        return self.me().name

    def own_submissions(self, who: str | None = None) -> Iterator[Listed]:
        if who is not None:
            raise Refused("At a portal, the key says whose submissions are listed. Leave out --as.")
        return super().own_submissions()

    def wait(self, submission_id: str) -> None:
        """Waits until the submission is settled, also across a restart of the portal."""
        log.info("Waiting for %s to settle", submission_id)
        told, heard = set(), time.monotonic()
        while True:
            try:
                status, heard = self.status(submission_id), time.monotonic()
            except PlatformFault:
                if time.monotonic() > heard + LONGEST_SILENCE_SECONDS:
                    raise
            else:
                for stage in (each for each in status.stages if each.at and (each.stage, each.at) not in told):
                    told.add((stage.stage, stage.at))
                    log.info("%s: %s", submission_id, stage.stage)
                if status.is_settled:
                    return
            time.sleep(POLL_SECONDS)

    @contextmanager
    def chatting(self, model_id: str) -> Iterator[Callable[[ChatRequest], ChatReply]]:
        yield partial(self.chat, model_id)

    def top_patches(self, name: str, limit: int | None) -> list[ContestRow]:
        return list(islice(self.contest_leaderboard(name), limit))

    def top_models(self, name: str, limit: int | None, category: str | None) -> list[ArenaRow]:
        rows = partial(self.arena_leaderboard, name, category=category)
        return [*islice(rows("people"), limit), *islice(rows("model"), limit)]

    def _send(self, method: str, path: list[str], **options: Any) -> httpx.Response:
        """Asks again until a measurement has ended, or the rate limit allows it."""
        told = False
        while True:
            try:
                return super()._send(method, path, **options)
            except Busy as busy:
                if not told:
                    log.info("%s", busy)
                told = True
                time.sleep(min(max(busy.retry_after_s, 1), 5))


def _bytes(received: Received) -> bytes:
    if received.data is None:
        raise Refused(f"{received.name} has {received.size:,} bytes, over the limit of {MAX_PATCH_BYTES / 1e6:g} MB.")
    return received.data
