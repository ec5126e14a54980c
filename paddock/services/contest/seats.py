"""One seat: launch the candidate as often as the rules ask, and judge it. A settled seat is never changed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from paddock.adapters.clock import now
from paddock.adapters.engines.engine import Engine, innermost_exception
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.ledger import campaigns, patches, rounds
from paddock.adapters.vllm.logs import left_out_package
from paddock.domain.audit.probe import Setup
from paddock.domain.contest import schedule
from paddock.domain.contest.leader import Entry, beats_baseline, is_clear_loser, name_of
from paddock.domain.contest.measurements import Draw, Forcing, Launch, Reference
from paddock.domain.contest.records import Seat, Verdict
from paddock.domain.contest.score import drift
from paddock.domain.contest.scoring_rules import scored_turns
from paddock.domain.contest.stages import NOT_JUDGED
from paddock.domain.contest.verdict import (
    completed,
    counted,
    crashed,
    decide,
    needs_forcing,
    next_share,
    why_another_launch,
)
from paddock.domain.errors import PlatformFault, Refused
from paddock.services.contest.audit import audit_setup
from paddock.services.contest.engines import BaselineFailure, candidate_owner, start_referee
from paddock.services.contest.evidence import is_audit_due, seal, stored_launches, stored_turns
from paddock.services.contest.progress import evidence_of, record
from paddock.services.contest.referee import force_replies
from paddock.services.contest.rounds import void_round
from paddock.services.contest.timing import Look, Rig
from paddock.services.platform import Platform

log = logging.getLogger("paddock")


class _Withdrawn(Exception):
    pass


class Seating:
    """A patch's latest seat. With `audit`, it is audited even outside a confirmation."""

    def __init__(self, platform: Platform, patch_id: str, *, audit: bool = False) -> None:
        self._platform = platform
        with platform.ledger.read() as db:
            self.patch = patches.get(db, patch_id)
            if not (seats := rounds.seats_of_patch(db, patch_id)):
                raise Refused(f"{patch_id} has no seat in a round: it is {self.patch.status}, at {self.patch.stage}.")
            self.seat = seats[-1]
            self._campaign = campaigns.get(db, self.patch.campaign)
            self._round = rounds.get(db, self.seat.round_id)
            self._audits = audit or is_audit_due(db, self._campaign, self._round, self.seat)
        self._manifest = self._campaign.manifest

    def launches(self) -> list[Launch]:
        return stored_launches(self._platform, self.seat)

    def deploy(self) -> Engine | None:
        """The frozen candidate, unless it needs no launch."""
        while share := self._next_share():
            try:
                with self._voiding():
                    return self.rig.deploy(share)
            except FailedStart as failure:
                self._store(self.rig.failed_start(len(self.launches()) + 1, failure))
        return None

    def stress(self) -> list[Launch]:
        with self._voiding(), suppress(_Withdrawn):
            while share := self._next_share():
                earlier = self.launches()
                if earlier:
                    log.info("%s is launched again: %s", self.patch.id, why_another_launch(earlier, share))
                if earlier and not earlier[-1].failure:
                    self.rig.renew_baseline()
                audit = self._audit_setup() if self._audits and not completed(earlier) else None
                self._store(self.rig.launch(len(earlier) + 1, share, self._look(earlier, share), audit))
        self._platform.engines.stop(candidate_owner(self.seat.round_id, self.patch.id))
        return self.launches()

    def judge(self) -> Seat:
        if not self._is_pending():
            return self.seat
        if self._next_share():
            raise Refused(f"{self.patch.id} has not been timed in {self.seat.round_id}. Run stress_metrics first.")
        launches, reference, forcing = self.launches(), self.rig.reference, Forcing()
        if crashed(launches) and (package := self._left_out(launches[-1])):
            self._excuse(package, launches[-1])
            return self.seat
        if needs_forcing(launches, reference):
            with self._voiding():
                referee = start_referee(self._platform, self._campaign, self.seat.round_id)
                forcing = force_replies(referee, completed(launches), reference, self._manifest)
        self.settle(decide(launches, reference, forcing, self._manifest), forcing)
        return self.seat

    def settle(self, verdict: Verdict, forcing: Forcing) -> None:
        values = {"verdict": verdict.model_dump(mode="json"), "forcing": self._platform.objects.save(forcing)}
        evidence = {
            **({"score": verdict.score.model_dump()} if verdict.score else {}),
            **({"stopped_early": f"it was clearly slower than {verdict.lost_to}"} if verdict.lost_to else {}),
            **evidence_of(verdict.checks),
            **(last := self.launches()[-1]).placement.model_dump(exclude_none=True),
            **last.model_dump(include={"model_runner", "log"}, exclude_none=True),
        }
        with self._platform.ledger.write() as db:
            is_new = rounds.settle_seat(db, self.seat, status=verdict.status, settled_at=now(), **values)
            self.seat = rounds.get_seat(db, round_id := self.seat.round_id, self.patch.id)
            if is_new:
                patch, launches = patches.get(db, self.patch.id), rounds.launch_evidence(db, self.seat)
                evidence["seal"] = seal(self._campaign, rounds.get(db, round_id), patch, self.seat, launches)
                record(db, patch, "scored", evidence, status=verdict.status, reason=verdict.reason, round_id=round_id)
        outcome = verdict.reason or (verdict.score and f"{verdict.score.value:+.1%}")
        log.info("%s is %s: %s", self.patch.id, self.seat.status, outcome)

    def _left_out(self, launch: Launch) -> str | None:
        return left_out_package(innermost_exception(self._platform.objects.get(launch.log).decode()))

    def _excuse(self, package: str, launch: Launch) -> None:
        """The patch cannot run here through no fault of its own. Trying again would only hold up the round."""
        with self._platform.ledger.write() as db:
            if rounds.settle_seat(db, self.seat, status="cancelled", settled_at=now()):
                reason, patch = f"{NOT_JUDGED} It needs {package}.", patches.get(db, self.patch.id)
                record(db, patch, "cancelled", {"log": launch.log}, status="cancelled", reason=reason)
            self.seat = rounds.get_seat(db, self.seat.round_id, self.patch.id)

    def _audit_setup(self) -> Setup | None:
        if self._manifest.audit is None:
            return None
        drawn, reference = self._platform.objects.load(Draw, self._round.draw), self.rig.reference
        return audit_setup(self._manifest, drawn, reference, self.patch.patch_hash)

    @cached_property
    def rig(self) -> Rig:
        if self._round.reference is None:
            raise Refused(f"The baseline of {self._round.id} has not answered its prompts. Run baseline_engine first.")
        reference = self._platform.objects.load(Reference, self._round.reference)
        return Rig(self._platform, self._campaign, self._round.id, self.patch, reference)

    def _look(self, earlier: list[Launch], share: range) -> Look:
        """A leader is timed on every prompt, for comparison, and so is all of a confirmation, where it may vacate."""
        scored, rival = counted(earlier), self._rival()
        is_repeat = any(launch.start == share.start for launch in scored)
        may_stop = self.seat.role == "challenger" and not self._round.confirms and not is_repeat
        looks = schedule.looks(len(self.rig.reference.questions), self._manifest.turns) if may_stop else set()

        def look(launch: Launch) -> str | None:
            if not self._is_pending():
                raise _Withdrawn
            if launch.share.stop in looks and is_clear_loser(
                scored_turns([*scored, launch], self._manifest), rival, self._manifest.scoring
            ):
                return name_of(rival)
            return None

        return look

    def _rival(self) -> Entry | None:
        with self._platform.ledger.read() as db:
            first = rounds.seats_of_round(db, self.seat.round_id)[0]
            if (first.role, first.status, patches.get(db, first.submission_id).status) != (
                "leader",
                "scored",
                "scored",
            ):
                return None
        leader = Entry(first.submission_id, [stored_turns(self._platform, first)], is_leader=True)
        return leader if beats_baseline(leader) else None

    def _store(self, launch: Launch) -> None:
        if launch.failure:
            log.info("Launch %d of %s failed: %s", launch.attempt, self.patch.id, launch.failure)
        with self._platform.ledger.write() as db:
            rounds.add_launch(db, self.seat, launch.attempt, self._platform.objects.save(launch))

    def _next_share(self) -> range | None:
        if not self._is_pending():
            return None
        launches, limit = self.launches(), self._manifest.timing.max_drift
        for launch in completed(launches):
            if abs(moved := drift(launch.pairs)) > limit:
                with self._voiding():
                    raise BaselineFailure(f"drifted by {moved:+.1%} around {self.patch.id}, beyond {limit:.1%}")
        return next_share(launches, self.rig.reference, self._manifest)

    def _is_pending(self) -> bool:
        with self._platform.ledger.read() as db:
            self.seat = rounds.get_seat(db, self.seat.round_id, self.patch.id)
        return self.seat.status == "pending"

    @contextmanager
    def _voiding(self) -> Iterator[None]:
        """The step fails too, so that a baseline which keeps failing is tried again ever more slowly."""
        try:
            yield
        except BaselineFailure as failure:
            void_round(self._platform, self._round.id, f"its baseline {failure.cause}")
            said = failure.kept(self._platform)
            raise PlatformFault(f"{self._round.id} is void, and its seats move to the next round. {said}") from None
