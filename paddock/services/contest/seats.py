"""One seat: launch the candidate until its answer is clear or its budget is spent. A settled seat is never changed."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from paddock.adapters.clock import now
from paddock.adapters.engines.engine import Engine, innermost_exception
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.ledger import campaigns, patches, rounds
from paddock.adapters.servers import server_of
from paddock.domain.contest.leader import Entry, doubt_in_confirmation, doubt_in_round, name_of, sitting
from paddock.domain.contest.records import Seat
from paddock.domain.contest.stages import NOT_JUDGED
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.judge.deciding import crashed, decide, next_launch
from paddock.judge.evidence import Launch, Reference, completed
from paddock.judge.measuring.rig import Rig
from paddock.judge.measuring.sides import BaselineFailure
from paddock.judge.verdict import Verdict
from paddock.services.contest.engines import candidate_owner, rig_of
from paddock.services.contest.evidence import (
    confirmed,
    confirmed_launches,
    entry_of,
    is_audit_due,
    scored_seats,
    seal,
    seed_of,
    stored_launches,
    stored_reference,
)
from paddock.services.contest.progress import evidence_of, record
from paddock.services.contest.rounds import current_round, void_round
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
            self._audits = audit or is_audit_due(db, self._campaign, rounds.get(db, self.seat.round_id), self.seat)
        self._manifest, self._round = self._campaign.manifest, current_round(platform, self.seat.round_id)

    def launches(self) -> list[Launch]:
        return stored_launches(self._platform, self.seat)

    def deploy(self) -> Engine | None:
        """The frozen candidate, unless it needs no launch."""
        while why := self._next_launch():
            with self._voiding():
                try:
                    return self.rig.deploy(self.reference)
                except FailedStart as failure:
                    launch = Launch(attempt=len(self.launches()) + 1, why=why)
                    self._store(self.rig.failed_start(self.reference, launch, failure))
        return None

    def stress(self) -> list[Launch]:
        with self._voiding(), suppress(_Withdrawn):
            while why := self._next_launch():
                is_first = not completed(earlier := self.launches())
                thorough = is_first and (self._audits or bool(self._round.confirms and self.seat.role == "challenger"))
                # Each patch is asked other questions, so that one's failure shows nothing of another's.
                seed = sha256(f"{self.rig.seed}:{self.patch.patch_hash}".encode())
                audit = seed if is_first and self._audits and self._manifest.audit else ""
                self._store(self.rig.launch(self.reference, earlier, why, thorough=thorough, audit=audit))
        self._platform.engines.stop(candidate_owner(self.seat.round_id, self.patch.id))
        return self.launches()

    def judge(self) -> Seat:
        if not self._is_pending():
            return self.seat
        if self._next_launch():
            raise Refused(f"{self.patch.id} has not been timed in {self.seat.round_id}. Run stress_metrics first.")
        if crashed(launches := self.launches()) and (package := self._left_out(launches[-1])):
            self._excuse(package, launches[-1])
            return self.seat
        before = confirmed_launches(self._platform, self._round, self.seat)
        verdict = decide(launches, self.reference, self._manifest, before)
        if verdict.score and not verdict.reason and self.seat.role == "challenger" and not self._round.confirms:
            rival = sitting(self._rivals[0])
            if verdict.score.high < (rival.score.value if rival else 0):
                verdict = verdict.but(lost_to=name_of(rival))
        self.settle(verdict)
        return self.seat

    def settle(self, verdict: Verdict) -> None:
        values = {"verdict": verdict.model_dump(mode="json")}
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
        """The package that a failed import names, if the release requires it and its environment leaves it out."""
        said = innermost_exception(self._platform.objects.get(launch.log).decode())
        found = re.match(r"ModuleNotFoundError: No module named '(\w+)", said)
        return found[1] if found and found[1] in server_of(self._manifest.baseline).left_out else None

    def _excuse(self, package: str, launch: Launch) -> None:
        """The patch cannot run here through no fault of its own. Trying again would only hold up the round."""
        with self._platform.ledger.write() as db:
            if rounds.settle_seat(db, self.seat, status="cancelled", settled_at=now()):
                reason, patch = f"{NOT_JUDGED} It needs {package}.", patches.get(db, self.patch.id)
                record(db, patch, "cancelled", {"log": launch.log}, status="cancelled", reason=reason)
            self.seat = rounds.get_seat(db, self.seat.round_id, self.patch.id)

    @cached_property
    def reference(self) -> Reference:
        if self._round.reference is None:
            raise Refused(f"The baseline of {self._round.id} has not answered its prompts. Run baseline_engine first.")
        return stored_reference(self._platform, self._round)

    @cached_property
    def rig(self) -> Rig:
        rig = rig_of(self._platform, self._campaign, self._round.id, self.patch, seed_of(self._platform, self._round))
        return replace(rig, on_stretch=self._require_pending)

    @cached_property
    def _rivals(self) -> tuple[list[Entry], list[Entry]]:
        """The seats before this one, and in a confirmation those after it, as they stood in the round before."""
        with self._platform.ledger.read() as db:
            earlier = [seats for seats in scored_seats(db, self._round) if seats[-1].position < self.seat.position]
            waiting = [seat for seat in rounds.seats_of_round(db, self._round.id) if seat.status == "pending"]
            later = [confirmed(db, self._round, seat) for seat in waiting if seat.position > self.seat.position]
        # In a round, only the leader matters.
        earlier = [seats for seats in earlier if self._round.confirms or seats[-1].role == "leader"]
        before, after = ([entry_of(self._platform, s, self._manifest) for s in each if s] for each in (earlier, later))
        return before, after

    def _doubt(self, _: Verdict, launches: int) -> str | None:
        if launches >= self._manifest.timing.most_launches:
            return None
        with self._platform.ledger.read() as db:
            seats = [*confirmed(db, self._round, self.seat), self.seat]
        entry, (earlier, later) = entry_of(self._platform, seats, self._manifest), self._rivals
        if self._round.confirms:
            return doubt_in_confirmation(entry, earlier, later, self._manifest.scoring)
        return doubt_in_round(entry, earlier, self._manifest.scoring)

    def _store(self, launch: Launch) -> None:
        if launch.failure:
            log.info("Launch %d of %s failed: %s", launch.attempt, self.patch.id, launch.failure)
        with self._platform.ledger.write() as db:
            rounds.add_launch(db, self.seat, launch.attempt, self._platform.objects.save(launch))

    def _next_launch(self) -> str | None:
        return next_launch(self.launches(), self.reference, self._manifest, self._doubt) if self._is_pending() else None

    def _require_pending(self) -> None:
        if not self._is_pending():
            raise _Withdrawn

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
            said = failure.kept(self._platform.objects)
            raise PlatformFault(f"{self._round.id} is void, and its seats move to the next round. {said}") from None
