"""A submitter's commands, on this machine's home. `RemoteBackend` has the same methods.

What is slow to import is imported where it is used, so that `paddock status` waits for none of it.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from paddock.cli.options import login
from paddock.domain.contest.commitment import Commitment
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.records import Campaign
from paddock.domain.contest.status import CampaignStatus, GateReport, PatchStatus, RoundStatus, Submitted, Verification
from paddock.domain.listing import Listed
from paddock.domain.names import submitter_name
from paddock.domain.portal.access import Change
from paddock.services.contest import reveals, standings, submissions
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform
from paddock.services.submissions.tracks import submissions_of, track_of

if TYPE_CHECKING:
    from paddock.domain.arena.answers import ChatReply
    from paddock.domain.arena.conversation import ChatRequest
    from paddock.domain.arena.feedback import Feedback, Result
    from paddock.domain.arena.rows import ArenaRow, ModelRecord
    from paddock.domain.arena.submission import ModelSubmission
    from paddock.domain.contest.bundle import CampaignBundle
    from paddock.web.schemas import ArenaSummary, Changed, Entered

log = logging.getLogger("paddock")


class LocalBackend:
    who_works = "`paddock up` or `paddock run`"

    def __init__(self, create: bool) -> None:
        self._platform = Platform(create=create)

    def campaigns(self) -> list[CampaignStatus]:
        from paddock.services.contest.campaigns import list_campaigns

        return [self.campaign(each.name) for each in list_campaigns(self._platform)]

    def campaign(self, name: str | None) -> CampaignStatus:
        return standings.campaign_status(self._platform, self._chosen(name).name)

    def rounds(self, name: str) -> list[RoundStatus]:
        return list(standings.rounds_page(self._platform, name).items)

    def kit(self, name: str | None) -> CampaignBundle:
        from paddock.services.contest.bundles import bundle_of

        return bundle_of(self._platform, self._chosen(name))

    def check_entry(self, name: str | None, received: Received) -> GateReport:
        from paddock.services.contest.gates import check_patch

        return check_patch(self._platform, self._chosen(name), received, login())

    def submit_entry(self, name: str, received: Received, who: str | None, signed: Commitment | None) -> Submitted:
        return submissions.receipt(*submissions.submit(self._platform, received, name, _submitter(who, signed), signed))

    def own_name(self) -> str:
        return login()

    def commit_sealed(
        self, campaign: str, sealed_hash: str, *, url: str | None, commitment: Commitment | None, submitter: str | None
    ) -> Submitted:
        who = _submitter(submitter, commitment)
        entry = reveals.commit_sealed(self._platform, campaign, who, sealed_hash, url=url, commitment=commitment)
        return submissions.receipt(*entry)

    def reveal(self, submission_id: str, file: bytes) -> Changed:
        from paddock.web.schemas import Changed

        return Changed.of(reveals.reveal(self._platform, submission_id, file))

    def submit_model(self, arena: str, spec: ModelSubmission, *, submitter: str | None) -> Entered:
        from paddock.services.arena.submissions import submit_model
        from paddock.services.arena.weights import plan_submission
        from paddock.web.schemas import Entered

        if plan := plan_submission(self._platform, spec):
            log.info("Its engine will take %s", plan)
        model = submit_model(self._platform, spec, arena, _submitter(submitter), by_operator=True)
        return Entered(id=model.id, arena=model.arena, status=model.status)

    def status(self, submission_id: str) -> PatchStatus | ModelRecord:
        if track_of(self._platform, submission_id) == "arena":
            from paddock.services.arena.standings import model_status

            return model_status(self._platform, submission_id)
        return standings.patch_status(self._platform, submission_id)

    def own_submissions(self, who: str | None) -> list[Listed]:
        return list(submissions_of(self._platform, login() if who is None else submitter_name(who)).items)

    def verify(self, submission_id: str, seal: str | None) -> Verification:
        from paddock.services.contest.verification import verify

        return verify(self._platform, submission_id, seal)

    def wait(self, submission_id: str) -> None:
        """Waits until the submission has settled. Without `paddock up`, it starts a worker."""
        from paddock.services.scheduling.server import is_up
        from paddock.services.scheduling.watching import EventWatcher, is_settled
        from paddock.services.scheduling.worker import run_worker

        log.info("Waiting for %s to settle", submission_id)
        watcher = EventWatcher(platform := self._platform, submission_id)
        while is_up(platform.home):
            settled = is_settled(platform, submission_id)
            for line in watcher.new_lines():
                log.info("%s", line)
            if settled:
                return
            time.sleep(1)
        if not is_settled(platform, submission_id):
            run_worker(platform, submission_id)

    def change(self, submission_id: str, change: Change, reason: str | None) -> Changed:
        from paddock.services.submissions.changes import change_submission
        from paddock.web.schemas import Changed

        return Changed.of(change_submission(self._platform, submission_id, change, reason, by_operator=True))

    @contextmanager
    def chatting(self, model_id: str) -> Iterator[Callable[[ChatRequest], ChatReply]]:
        from paddock.cli.chatting import when_free
        from paddock.services.arena import replies
        from paddock.services.scheduling import work

        platform, model = self._platform, replies.deployed_model(self._platform, model_id)
        with work.using_engines(platform):
            yield lambda request: when_free(platform, [model], lambda: replies.chat(platform, model_id, request))

    def top_patches(self, name: str, limit: int | None) -> list[ContestRow]:
        return list(standings.leaderboard_page(self._platform, name, 0, limit or standings.EVERY).items)

    def arenas(self) -> list[ArenaSummary]:
        from paddock.services.arena import standings as models
        from paddock.services.arena.arenas import list_arenas
        from paddock.web.schemas import ArenaSummary

        return [
            ArenaSummary.of(each, models.categories(self._platform, each.name)) for each in list_arenas(self._platform)
        ]

    def top_models(self, name: str, limit: int | None, category: str | None) -> list[ArenaRow]:
        """The rows by people's votes, and then by a model judge's. `limit` applies to each kind."""
        from paddock.services.arena import standings as models

        if models.lacks_votes(self._platform, name):
            log.info("The latest votes are not rated yet. `paddock run` or `up` rates them")
        return models.arena_leaderboard(self._platform, name, limit, category)

    def feedback(self, model_id: str, result: Result | None, *, newest_first: bool) -> Iterator[Feedback]:
        from paddock.services.arena.progress import get_model
        from paddock.services.warehouse.feedback import every_feedback
        from paddock.services.warehouse.publish import refresh_battles

        refresh_battles(self._platform, get_model(self._platform, model_id).arena)
        return every_feedback(self._platform, model_id, result, newest_first)

    def _chosen(self, name: str | None) -> Campaign:
        from paddock.services.contest.campaigns import choose_campaign

        return choose_campaign(self._platform, name)


def _submitter(who: str | None, signed: Commitment | None = None) -> str:
    if who is not None:
        return who
    return signed.hotkey if signed else login()
