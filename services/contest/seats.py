"""One seat: start the candidate, time it against the baseline, and judge it. A settled seat is never changed."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

from domain.contest.measurements import Forced, Forcing, Launch, Pair, Question, Reference, turn_order
from domain.contest.records import Seat
from domain.contest.verdict import completed, decide, needs_forcing, needs_launch
from domain.errors import Refused
from domain.stream import Reply
from resources.clock import now
from resources.engines import control
from resources.engines.engine import Engine, EngineFailure, log_tail
from resources.engines.launcher import FailedStart
from resources.ledger import campaigns, patches, publication, rounds
from services.contest.engines import baseline_at_work, candidate_owner, start_baseline, start_candidate
from services.contest.progress import ROUND_TABLES, evidence_of, record
from services.platform import Platform
from services.quiet import alone

log = logging.getLogger("paddock")

WARM_UP_TOKENS = 2
# Enough for a reply that rounding made longer, and to see an engine write past the end.
STOP_SLACK_TOKENS = 8


def stored_launches(platform: Platform, seat: Seat) -> list[Launch]:
    with platform.ledger.read() as db:
        return [platform.objects.load(Launch, key) for key in rounds.launch_evidence(db, seat)]


class Seating:
    """A patch's latest seat."""

    def __init__(self, platform: Platform, patch_id: str) -> None:
        self._platform = platform
        with platform.ledger.read() as db:
            self.patch = patches.get(db, patch_id)
            if not (seats := rounds.seats_of_patch(db, patch_id)):
                raise Refused(f"{patch_id} has no seat in a round: it is {self.patch.status}, at {self.patch.stage}.")
            self.seat = seats[-1]
            self._campaign = campaigns.get(db, self.patch.campaign)
            self._round = rounds.get(db, self.seat.round_id)

    def launches(self) -> list[Launch]:
        return stored_launches(self._platform, self.seat)

    def deploy(self) -> Engine | None:
        """The frozen candidate, or None if the seat needs no further launch. A failed start is stored as a launch."""
        while self._needs_launch():
            try:
                return start_candidate(self._platform, self._campaign, self.patch, self.seat)
            except FailedStart as failure:
                self._store(failure.log, failure=str(failure))
        return None

    def stress(self) -> list[Launch]:
        """Each engine is timed once and then stopped, so none is timed on a prompt that it has seen."""
        reference = self._reference() if self._needs_launch() else None
        while reference and (candidate := self.deploy()):
            try:
                baseline = start_baseline(self._platform, self._campaign, self.seat.round_id)
                with alone(self._platform):
                    self._launch(baseline, candidate, reference)
            finally:
                self._platform.engines.stop(candidate.lease.owner)
        self._platform.engines.stop(candidate_owner(self.seat.round_id, self.patch.id))
        return self.launches()

    def judge(self) -> Seat:
        if not self._is_pending():
            return self.seat
        if self._needs_launch():
            raise Refused(f"{self.patch.id} has not been timed in {self.seat.round_id}. Run stress_metrics first.")
        launches, reference = self.launches(), self._reference()
        forcing = self._force(completed(launches), reference) if needs_forcing(launches, reference) else Forcing()
        verdict = decide(launches, reference, forcing, self._campaign.manifest)
        values = {"verdict": verdict.model_dump(mode="json"), "forcing": self._platform.objects.save(forcing)}
        evidence = {
            **({"score": verdict.score.model_dump()} if verdict.score else {}),
            **evidence_of(verdict.checks),
            "log": launches[-1].log,
        }
        with self._platform.ledger.write() as db:
            if rounds.settle_seat(db, self.seat, status=verdict.status, settled_at=now(), **values):
                patch, round_id = patches.get(db, self.patch.id), self.seat.round_id
                record(db, patch, "scored", evidence, status=verdict.status, reason=verdict.reason, round_id=round_id)
                publication.mark_stale(db, ROUND_TABLES, round_id)
            self.seat = rounds.get_seat(db, self.seat.round_id, self.patch.id)
        outcome = verdict.reason or (verdict.score and f"{verdict.score.value:+.1%}")
        log.info("%s is %s: %s", self.patch.id, self.seat.status, outcome)
        return self.seat

    def _launch(self, baseline: Engine, candidate: Engine, reference: Reference) -> None:
        log.info("Timing %s against the baseline, on %d prompts", self.patch.id, len(reference.questions))
        pairs, stop_replies, failure = [], [], None
        try:
            # These come first, so that the candidate has written whole replies before it is timed, as the baseline has.
            with candidate.thawed():
                for question in reference.stop_questions:
                    room = len(question.reply_tokens) + STOP_SLACK_TOKENS
                    stop_replies.append(candidate.complete(question.prompt_tokens, room, ignore_eos=False))
            for index, question in enumerate(reference.questions):
                if not self._is_pending():
                    return
                replies = {}
                for side in (order := turn_order(index)):
                    engine = baseline if side == "baseline" else candidate
                    with baseline_at_work(engine) if side == "baseline" else engine.thawed():
                        replies[side] = _take_turn(engine, question, reference)
                pairs.append(Pair(first=order[0], baseline=replies["baseline"], candidate=replies["candidate"]))
        except EngineFailure as error:
            failure = str(error)
        seconds = candidate.lease.start_seconds
        self._store(candidate.log(), failure=failure, start_seconds=seconds, pairs=pairs, stop_replies=stop_replies)

    def _force(self, launches: Sequence[Launch], reference: Reference) -> Forcing:
        baseline = start_baseline(self._platform, self._campaign, self.seat.round_id)

        @cache
        def force(question: Question, tokens: tuple[int, ...]) -> Forced:
            rated = control.teacher_force(baseline, question.prompt_tokens, tokens)
            logprobs, gaps = tuple(own for own, _ in rated), tuple(best - own for own, best in rated)
            return Forced(line=question.line, token_ids=tokens, logprobs=logprobs, gaps=gaps)

        timed = [each for launch in launches for each in zip(reference.questions, launch.pairs, strict=True)]
        with baseline_at_work(baseline):
            return Forcing(
                baseline=tuple(force(question, pair.baseline.token_ids) for question, pair in timed),
                candidate=tuple(force(question, pair.candidate.token_ids) for question, pair in timed),
            )

    def _store(self, engine_log: str, **measured: Any) -> None:
        objects, attempt = self._platform.objects, len(self.launches()) + 1
        launch = Launch(
            attempt=attempt, log=objects.put(engine_log.encode()), log_tail=log_tail(engine_log), **measured
        )
        if launch.failure:
            log.info("Launch %d of %s failed: %s", attempt, self.patch.id, launch.failure)
        with self._platform.ledger.write() as db:
            rounds.add_launch(db, self.seat, attempt, objects.save(launch))
            publication.mark_stale(db, ROUND_TABLES, self.seat.round_id)

    def _reference(self) -> Reference:
        if self._round.reference is None:
            raise Refused(f"The baseline of {self._round.id} has not answered its prompts. Run baseline_engine first.")
        return self._platform.objects.load(Reference, self._round.reference)

    def _needs_launch(self) -> bool:
        return self._is_pending() and needs_launch(self.launches(), self._campaign.manifest.ceilings)

    def _is_pending(self) -> bool:
        with self._platform.ledger.read() as db:
            self.seat = rounds.get_seat(db, self.seat.round_id, self.patch.id)
        return self.seat.status == "pending"


def _take_turn(engine: Engine, question: Question, reference: Reference) -> Reply:
    # The first request after a thaw pays for cold caches and overdue timers.
    engine.complete(reference.warm_up_tokens, WARM_UP_TOKENS)
    return engine.complete(question.prompt_tokens, len(question.reply_tokens))
