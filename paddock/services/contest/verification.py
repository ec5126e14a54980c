"""Works a patch's verdicts out again from what is stored. It starts no engine, and changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import isclose

import sqlalchemy as sa

from paddock.adapters.ledger import campaigns, patches, rounds, submissions
from paddock.domain.contest import first_judge, rejection
from paddock.domain.contest.commitment import message
from paddock.domain.contest.hotkey import is_signed_by
from paddock.domain.contest.leader import BASELINE, Decision
from paddock.domain.contest.records import Campaign, Draw, Patch, Round, Seat
from paddock.domain.contest.sealing import REVEAL, reveal_file
from paddock.domain.contest.stages import GATES, reached
from paddock.domain.contest.status import Finding, Verification
from paddock.domain.errors import NotFound, PlatformFault, Refused
from paddock.domain.events import StageEvent
from paddock.domain.frozen import sha256
from paddock.domain.workload import Pool, seed_commitment
from paddock.judge.deciding import decide, next_launch
from paddock.judge.drawing import draw
from paddock.judge.evidence import completed, is_truly_rated
from paddock.judge.verdict import Verdict
from paddock.services.contest.evidence import (
    confirmed_launches,
    is_audit_due,
    judge_of,
    scored_seats,
    seal,
    seed_of,
    stored_launches,
    stored_reference,
)
from paddock.services.contest.gates import check_patch
from paddock.services.contest.reveals import hash_of
from paddock.services.contest.rounds import ANOTHER_JUDGE, decision_of, draw_of
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform

_NO_LOSER = "it was stopped early, and was no clear loser"


class _Altered(Exception):
    pass


def verify(platform: Platform, patch_id: str, kept_seal: str | None = None) -> Verification:
    """`kept_seal` is one that the submitter noted down. It shows a change even if all else was made to fit."""
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
        campaign, events = campaigns.get(db, patch.campaign), submissions.events(db, patch_id)
        if patch.status == "pending" and not any(event.stage == "scored" for event in events):
            raise Refused(f"{patch_id} has no verdict yet: it is at {patch.stage}.")
        if any(event.stage == "committed" and "next_seed_commitment" not in event.evidence for event in events):
            raise Refused(f"{patch_id} was sent before Paddock sealed its verdicts, and cannot be verified.")
        findings = tuple(_Verifier(platform, db, campaign, patch, events).findings(kept_seal))
    return Verification(id=patch.id, status=patch.status, ok=all(each.ok for each in findings), findings=findings)


@dataclass
class _Verifier:
    """Each check returns what it found, or raises."""

    platform: Platform
    db: sa.Connection
    campaign: Campaign
    patch: Patch
    events: list[StageEvent]

    def findings(self, kept_seal: str | None) -> Iterator[Finding]:
        yield _run("rules", None, self._rules)
        yield _run("patch", None, self._commitment)
        if self.patch.status == "rejected":
            yield _run("gates", None, self._rejection if self.patch.patch_hash else self._no_reveal)
        held = rounds.of_campaign(self.db, self.campaign.name)
        own = {event.round_id for event in self.events}
        # Whoever is said to lead must have been left in the lead by the last round.
        own |= {each.id for each in held if each.leader_id == self.patch.id}
        for round_ in (each for each in held if each.id in own):
            if any((event.stage, event.round_id) == ("scored", round_.id) for event in self.events):
                yield _run("seal", round_.id, partial(self._seal, round_, self.patch))
                yield _run("verdict", round_.id, partial(self._verdict, round_))
            if round_.closed_at:
                yield _run("draw", round_.id, partial(self._draw, round_))
                yield _run("lead", round_.id, partial(self._lead, round_))
        yield _run("status", None, self._status)
        if kept_seal is not None:
            yield _run("your seal", None, partial(self._kept, kept_seal.strip().lower()))

    @cached_property
    def _campaign_events(self) -> list[StageEvent]:
        return submissions.campaign_events(self.db, self.campaign.name)

    def _rules(self) -> str:
        hashes = {sha256(self.campaign.manifest.as_stored()), self.events[0].evidence["manifest_hash"]}
        _expect(hashes == {self.campaign.manifest_hash}, "the manifest is not the one that the patch was sent under")
        return f"the manifest has the hash {self.campaign.manifest_hash}"

    def _commitment(self) -> str:
        patch, committed = self.patch, self.events[0].evidence
        now = {**patch.committed(), "baseline_image": self.campaign.baseline_image}
        for name, value in now.items():
            _expect(committed.get(name) == value, f"its {name} is not the one committed")
        if reached(patch.stage, "fetched"):
            self.platform.objects.verified_path(patch.patch_hash)
        if patch.sealed_hash and patch.patch_hash:
            file = self.platform.objects.get(patch.patch_hash)
            revealed = hash_of(self.campaign, patch, reveal_file(file, patch.salt) if patch.salt else file)
            _expect(revealed == patch.sealed_hash, "its file is not the one that was sealed")
        found = f"it has the hash {(digest := patch.sealed_hash or patch.patch_hash)}"
        if self.campaign.manifest.chain:
            return f"{found}, which was read from block {patch.commit_block} for {patch.hotkey}. The chain is not asked"
        if patch.hotkey:
            signed = message(patch.campaign, self.campaign.baseline_image, digest, sealed=bool(patch.sealed_hash))
            _expect(is_signed_by(patch.hotkey, signed, str(patch.signature)), "its signature does not hold")
        return found + (f", signed by {patch.hotkey}" if patch.hotkey else "")

    def _no_reveal(self) -> str:
        patch, last = self.patch, self.events[-1]
        sealed = rejection.seal(self.campaign.manifest_hash, patch, last.stage, last.reason, last.evidence)
        _expect(sealed == last.evidence.get("seal"), "its rejection is not what was sealed")
        if found := last.evidence[REVEAL].get("found"):
            _expect(found != patch.sealed_hash, "the file that came has the hash that was committed")
        else:
            _expect(patch.reveal_by is not None and last.at >= patch.reveal_by, "its time to reveal was not up")
        return f"its stored evidence fits: {last.reason}"

    def _rejection(self) -> str:
        if (stage := self.events[-1].stage) not in GATES:
            return "its build failed, and is not run again here"
        objects, patch, last = self.platform.objects, self.patch, self.events[-1]
        problem = rejection.misfit(self.campaign.manifest_hash, patch, self.events)
        _expect(problem is None, str(problem))
        stored = f"so the gates are not run again. Its hashes and stored evidence fit: {last.reason}"
        if (version := rejection.gates_version(last)) < rejection.GATES_VERSION:
            return f"rejected by version {version} of the gates, which have changed since, {stored}"
        if limit := rejection.limit_reached(last):
            return f"rejected for {limit}, which differs between machines, {stored}"
        data = objects.get(patch.patch_hash) if stage != "fetched" else None
        report = check_patch(self.platform, self.campaign, Received(patch.name, patch.patch_hash, patch.size, data))
        if limit := report.checks[-1].evidence.get("limit"):
            return f"run again, the gates run out of {limit}. Its hashes and stored evidence fit: {last.reason}"
        _expect(not report.ok and report.stage == stage, f"run again, the gates do not reject it at {stage}")
        return f"rejected again: {report.reason}"

    def _seal(self, round_: Round, patch: Patch) -> str | None:
        """None for a seat that was given no verdict."""
        seat, events = rounds.get_seat(self.db, round_.id, patch.id), submissions.events(self.db, patch.id)
        judged = next((event for event in events if (event.stage, event.round_id) == ("scored", round_.id)), None)
        if judged is None:
            withdrawn = seat.status == "cancelled" and any(event.stage == "cancelled" for event in events)
            _expect(withdrawn or (seat.status == "void" and round_.void), f"{patch.id} had a seat, and no verdict")
            return None
        found = seal(self.campaign, round_, patch, seat, rounds.launch_evidence(self.db, seat))
        status = "scored" if judged.passed else "disqualified"
        is_true = found == judged.evidence.get("seal") and seat.status == status
        _expect(is_true, f"the verdict of {patch.id}, or what it rests on, is not what was sealed")
        return found

    def _verdict(self, round_: Round) -> str:
        launches = stored_launches(self.platform, seat := rounds.get_seat(self.db, round_.id, self.patch.id))
        for launch in launches:
            self.platform.objects.verified_path(launch.log)
        again = self._by_the_first_judge(round_, seat) if self._is_first(round_) else self._again(round_, seat)
        is_due = again.status == "scored" and is_audit_due(self.db, self.campaign, round_, seat)
        _expect(not is_due or any(launch.probes for launch in launches), "its audit is missing")
        _expect(seat.status == again.status and _same(seat.verdict, again), f"the evidence gives: {_brief(again)}")
        return _brief(again)

    def _again(self, round_: Round, seat: Seat) -> Verdict:
        """The interval holds whenever a seat stops, so only the launches that every seat must have are asked for."""
        manifest, reference = self.campaign.manifest, stored_reference(self.platform, round_)
        launches, seed = stored_launches(self.platform, seat), seed_of(self.platform, round_)
        again = decide(launches, reference, manifest, confirmed_launches(self.platform, round_, seat))
        for number, launch in enumerate(completed(launches), start=1):
            drawn = [each.line for stretch in draw(self._pool, manifest, seed, number) for each in stretch.requests]
            asked = [question.line for stretch in launch.stretches for question in stretch.questions]
            _expect(asked == drawn, "other prompts were asked than drawn")
            _expect(not again.score or is_truly_rated(launch), "other tokens were checked than were timed")
        _expect(next_launch(launches, reference, manifest, lambda *_: None) is None, "a launch is missing")
        if lost_to := seat.verdict and seat.verdict.lost_to:
            rival = None if lost_to == BASELINE else rounds.get_seat(self.db, round_.id, lost_to).verdict
            bar = rival.score.value if rival and rival.score else 0
            _expect(again.score is not None and again.score.high < bar, _NO_LOSER)
        return again

    def _by_the_first_judge(self, round_: Round, seat: Seat) -> Verdict:
        objects, manifest, launches = self.platform.objects, self.campaign.manifest, self._first_launches(seat)
        reference = objects.load(first_judge.Reference, str(round_.reference))
        lines = objects.load(first_judge.Draw, round_.draw).lines
        _expect([question.line for question in reference.questions] == lines, "other prompts were asked than drawn")
        if lost_to := next((launch.lost_to for launch in launches if launch.lost_to), None):
            rival = None if lost_to == BASELINE else self._first_turns(rounds.get_seat(self.db, round_.id, lost_to))
            _expect(first_judge.is_clear_loser(launches, rival, manifest), _NO_LOSER)
        return first_judge.decide(launches, reference, objects.load(first_judge.Forcing, str(seat.forcing)), manifest)

    def _is_first(self, round_: Round) -> bool:
        return judge_of(self.platform, round_) == first_judge.VERSION

    def _first_launches(self, seat: Seat) -> list[first_judge.Launch]:
        return [self.platform.objects.load(first_judge.Launch, key) for key in rounds.launch_evidence(self.db, seat)]

    def _first_turns(self, seat: Seat) -> list[first_judge.Turn]:
        return first_judge.turns_of(self._first_launches(seat), self.campaign.manifest)

    @cached_property
    def _pool(self) -> Pool:
        return self.platform.objects.load(Pool, self.campaign.manifest.workload.sha256)

    def _draw(self, round_: Round) -> str:
        seed = str(round_.seed)
        _expect(seed_commitment(seed) == round_.seed_commitment, "the revealed seed is not the one committed to")
        announced = {
            event.evidence["next_seed_commitment"]
            for event in self._campaign_events
            if "next_seed_commitment" in event.evidence and event.at < round_.opened_at
        }
        _expect(round_.seed_commitment in announced, "its seed was not committed to before the round opened")
        seated = [patches.get(self.db, seat.submission_id) for seat in rounds.seats_of_round(self.db, round_.id)]
        objects, again = self.platform.objects, draw_of(seed, seated)
        if not self._is_first(round_):
            _expect(again == objects.load(Draw, round_.draw), "the seed and the seats give other prompts")
            return f"the seed {seed} gives the prompts of each launch"
        before, checked = None, 0
        if round_.confirms:
            before = objects.load(first_judge.Draw, rounds.get(self.db, round_.confirms).draw)
            verdicts = [rounds.get_seat(self.db, round_.confirms, patch.id).verdict for patch in seated]
            checked = min(verdict.score.prompts for verdict in verdicts if verdict and verdict.score)
        drawn = first_judge.draw(self._pool, self.campaign.manifest, again.seed, before, checked)
        _expect(drawn == objects.load(first_judge.Draw, round_.draw), "the seed and the seats give other prompts")
        return f"the seed {seed} gives its {len(drawn.lines)} prompts"

    def _lead(self, round_: Round) -> str:
        seats = rounds.seats_of_round(self.db, round_.id)
        assigned = [
            e.submission_id for e in self._campaign_events if (e.stage, e.round_id) == ("round_assigned", round_.id)
        ]
        _expect([seat.submission_id for seat in seats] == assigned, "its seats are not those that were assigned")
        seals = [self._seal(round_, patches.get(self.db, seat.submission_id)) for seat in seats]
        if round_.void:
            is_superseded = self._is_first(round_) and ANOTHER_JUDGE in str(round_.reason)
            _expect(None in seals or is_superseded, "it is marked void, though every seat has its verdict")
            sitting = [seat.submission_id for seat in seats if seat.role == "leader"]
            _expect(round_.leader_id in (None, *sitting), "a void round cannot give the lead to anyone")
            return str(round_.reason)
        decision = (
            self._first_decision(round_) if self._is_first(round_) else decision_of(self.platform, self.db, round_)
        )
        following = [each for each in rounds.of_campaign(self.db, round_.campaign) if each.confirms == round_.id]
        seated = tuple(seat.submission_id for each in following[:1] for seat in rounds.seats_of_round(self.db, each.id))
        stands = (decision.leader_id, decision.to_confirm) == (round_.leader_id, seated)
        _expect(stands, f"the evidence gives: {decision.reason}")
        return decision.reason

    def _first_decision(self, round_: Round) -> Decision:
        scored = scored_seats(self.db, round_)
        turns: dict[str, first_judge.Rounds] = {own[-1].submission_id: [*map(self._first_turns, own)] for own in scored}
        sitting = next((own[-1].submission_id for own in scored if own[-1].role == "leader"), None)
        leader, seats = first_judge.decide_lead(turns, sitting, bool(round_.confirms), self.campaign.manifest.scoring)
        return Decision(leader, f"{leader or 'nobody'} leads" + f", and {', '.join(seats)} go on" * bool(seats), seats)

    def _status(self) -> str:
        settling = [event for event in self.events if not event.passed or event.stage in ("scored", "round_queued")][-1]
        passed = {"scored": "scored", "round_queued": "pending"}
        failed = {"scored": "disqualified", "cancelled": "cancelled"}
        status = passed[settling.stage] if settling.passed else failed.get(settling.stage, "rejected")
        _expect((status, settling.reason) == (self.patch.status, self.patch.reason), f"its stage events give {status}")
        if self.patch.copy_of:
            self._copy(patches.get(self.db, self.patch.copy_of))
        closed = [each for each in rounds.of_campaign(self.db, self.campaign.name) if each.closed_at]
        leads = status == "scored" and bool(closed) and closed[-1].leader_id == self.patch.id
        _expect(leads == (self.campaign.leader_id == self.patch.id), "the last round gives another leader")
        history = [change.submission_id for change in campaigns.leader_history(self.db, self.campaign.name)]
        has_led = any(each.leader_id == self.patch.id for each in closed)
        _expect((self.patch.id in history) == has_led, "the leader's history does not follow from the rounds")
        return f"{status}, and leads" if leads else status

    def _copy(self, original: Patch) -> None:
        gated = {event.submission_id: event for event in self._campaign_events if event.stage == "surface_ok"}
        same = len({gated[each.id].evidence["unique"]["fingerprint"] for each in (original, self.patch)}) == 1
        is_earlier = patches.commitment_order(original) < patches.commitment_order(self.patch)
        _expect(same and is_earlier, f"{original.id} is no earlier entry with the same code")

    def _kept(self, kept_seal: str) -> str:
        _expect(any(event.evidence.get("seal") == kept_seal for event in self.events), "no verdict has this seal")
        return "it is that of a verdict above"


def _run(name: str, round_id: str | None, check: Callable[[], str | None]) -> Finding:
    try:
        return Finding(name=name, round_id=round_id, ok=True, found=str(check()))
    except (_Altered, PlatformFault, NotFound) as problem:
        return Finding(name=name, round_id=round_id, ok=False, found=str(problem))
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as problem:
        # Evidence that was tampered with need not even fit together.
        return Finding(name=name, round_id=round_id, ok=False, found=f"the evidence is malformed: {problem!r:.200}")


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise _Altered(otherwise)


def _same(stored: Verdict | None, again: Verdict) -> bool:
    """But for wording, and for the last digits, which another release may give otherwise."""

    def figures(verdict: Verdict) -> list[float]:
        score = verdict.score.model_dump().values() if verdict.score else ()
        return [verdict.p99_ttft_ms or 0, verdict.p99_itl_ms or 0, *score]

    def failed(verdict: Verdict) -> set[str]:
        return {check.name for check in verdict.checks if not check.passed}

    if stored is None or failed(stored) != failed(again):
        return False
    return all(isclose(one, other, abs_tol=1e-9) for one, other in zip(figures(stored), figures(again), strict=True))


def _brief(verdict: Verdict) -> str:
    if verdict.reason or verdict.score is None:
        return f"disqualified: {verdict.reason}"
    return f"scored {verdict.score.value:+.1%} ({verdict.score.low:+.1%} to {verdict.score.high:+.1%})"
