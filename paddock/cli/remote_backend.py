"""A submitter's commands, at a portal. `LocalBackend` has the same methods."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from paddock.adapters.home import Home
from paddock.client import Client
from paddock.domain.arena.answers import ChatReply
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.feedback import Feedback, Result
from paddock.domain.arena.rows import ArenaRow, ModelRecord
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.commitment import Commitment
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.records import only_open
from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.contest.status import CampaignStatus, GateReport, PatchStatus, RoundStatus, Submitted, Verification
from paddock.domain.errors import Busy, NotFound, PlatformFault, Refused
from paddock.domain.listing import Listed
from paddock.domain.portal.access import Change
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform
from paddock.web.schemas import ArenaSummary, Changed, Entered

log = logging.getLogger("paddock")

Answer = TypeVar("Answer")
POLL_SECONDS, LONGEST_SILENCE_SECONDS = 2, 120


class RemoteBackend:
    who_works = "The portal"

    def __init__(self, url: str, key: str | None) -> None:
        self._client = Client(url, key)

    def campaigns(self) -> list[CampaignStatus]:
        return _patiently(lambda: list(self._client.campaigns()))

    def campaign(self, name: str | None) -> CampaignStatus:
        if name is None:
            return only_open([each for each in self.campaigns() if each.status == "open"])
        return _patiently(lambda: self._client.campaign(name))

    def rounds(self, name: str) -> list[RoundStatus]:
        return _patiently(lambda: list(self._client.rounds(name)))

    def bundle(self, name: str | None) -> CampaignBundle:
        return _patiently(lambda: self._client.kit(self.campaign(name).name))

    @contextmanager
    def host(self) -> Iterator[Platform]:
        """A trial runs on this machine: in its home if it has one, and else in a temporary one."""
        own = None
        with suppress(NotFound):
            own = Platform(create=False)
        if own:
            yield own
            return
        with tempfile.TemporaryDirectory(prefix="paddock-host-") as folder:
            yield Platform(Home.from_environment(folder))

    def check(self, name: str | None, received: Received) -> GateReport:
        return _patiently(lambda: self._client.check(self.campaign(name).name, _bytes(received), received.name))

    def submit_patch(self, name: str, received: Received, who: str | None, signed: Commitment | None) -> Submitted:
        send = self._client.submit_patch
        return _patiently(lambda: send(name, _bytes(received), received.name, commitment=signed, submitter=who))

    def own_name(self) -> str:
        return _patiently(self._client.me).name

    def commit_sealed(
        self, campaign: str, sealed_hash: str, url: str | None, who: str | None, signed: Commitment | None
    ) -> Submitted:
        send = self._client.commit_sealed
        return _patiently(lambda: send(campaign, sealed_hash, url=url, commitment=signed, submitter=who))

    def reveal(self, submission_id: str, file: bytes) -> Changed:
        return _patiently(lambda: self._client.reveal(submission_id, file))

    def submit_model(self, arena: str, spec: ModelSubmission, who: str | None) -> Entered:
        return _patiently(lambda: self._client.submit_model(arena, spec, submitter=who))

    def status(self, submission_id: str) -> PatchStatus | ModelRecord:
        return _patiently(lambda: self._client.status(submission_id))

    def own_submissions(self, who: str | None) -> list[Listed]:
        if who is not None:
            raise Refused("At a portal, the key says whose submissions are listed. Leave out --as.")
        return _patiently(lambda: list(self._client.own_submissions()))

    def verify(self, submission_id: str, seal: str | None) -> Verification:
        return _patiently(lambda: self._client.verify(submission_id, seal))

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

    def change(self, submission_id: str, change: Change, reason: str | None) -> Changed:
        return _patiently(lambda: self._client.change(submission_id, change, reason))

    @contextmanager
    def chatting(self, model_id: str) -> Iterator[Callable[[ChatRequest], ChatReply]]:
        yield lambda request: _patiently(lambda: self._client.chat(model_id, request))

    def contest_leaderboard(self, name: str, limit: int | None = None) -> list[ContestRow]:
        return _patiently(lambda: list(islice(self._client.contest_leaderboard(name), limit)))

    def arenas(self) -> list[ArenaSummary]:
        return _patiently(lambda: list(self._client.arenas()))

    def arena_leaderboard(self, name: str, limit: int | None = None, category: str | None = None) -> list[ArenaRow]:
        rows = partial(self._client.arena_leaderboard, name, category=category)
        return _patiently(lambda: [*islice(rows("people"), limit), *islice(rows("model"), limit)])

    def feedback(self, model_id: str, result: Result | None, newest_first: bool) -> Iterator[Feedback]:
        return self._client.feedback(model_id, result, newest_first=newest_first)


def _patiently(ask: Callable[[], Answer]) -> Answer:
    """Asks again until a measurement has ended, or the rate limit allows it."""
    told = False
    while True:
        try:
            return ask()
        except Busy as busy:
            if not told:
                log.info("%s", busy)
            told = True
            time.sleep(min(max(busy.retry_after_s, 1), 5))


def _bytes(received: Received) -> bytes:
    if received.data is None:
        raise Refused(f"{received.name} has {received.size:,} bytes, over the limit of {MAX_PATCH_BYTES / 1e6:g} MB.")
    return received.data
