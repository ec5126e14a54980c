"""Rounds whose timings are given. All else is the real thing: seating, looks, verdicts, seals and decisions."""

from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.ledger import rounds as ledger_rounds
from paddock.domain.audit.evidence import Audit
from paddock.domain.audit.probes import PROBES
from paddock.domain.contest import schedule
from paddock.domain.contest.measurements import Draw, Forced, Forcing, Launch, Pair, Question, Reference, audited, timed
from paddock.domain.stream import Reply
from paddock.services.contest import rounds, seats
from paddock.services.contest.timing import Rig
from tests.sample_patches import new_file, send_and_build

NOT_ASKED = Audit(skipped=dict.fromkeys(PROBES, "the round is scripted"))


def reply(ms):
    return Reply(token_ids=(1, 2), token_ms=(ms / 2, ms), text="hi", finish_reason="length", e2e_ms=ms)


class Script:
    """`speeds` maps a patch to its speed-up, or to an exception that its launch raises. Those in `wrong` are.

    `audits` maps a patch to its audit's evidence.
    """

    def __init__(self, platform, monkeypatch):
        self.platform, self.speeds, self.wrong, self.drift, self._entered = platform, {}, set(), 0, 0
        self.audits = {}
        monkeypatch.setattr(Rig, "launch", lambda rig, *arguments: self._launch(rig, *arguments))
        monkeypatch.setattr(seats, "start_referee", lambda *_: None)
        monkeypatch.setattr(seats, "force_replies", self._force)

    def enter(self, speed, campaign="demo", patch=None, **options):
        self._entered += 1
        patch = patch or new_file("vllm/_new.py", f"x = {self._entered}\n")
        self.speeds[patch_id := send_and_build(self.platform, patch, campaign=campaign, **options)] = speed
        return patch_id

    def open(self, round_id):
        round_ = rounds.open_round(self.platform, round_id)
        prompts = self.platform.objects.load(Draw, round_.draw).prompts
        questions = [Question(line=p.line, prompt_tokens=(9,), truncated=False, reply_tokens=(1, 2)) for p in prompts]
        reference = Reference(questions=questions, stop_questions=(), warm_up_tokens=(), vocab_size=10)
        with self.platform.ledger.write() as db:
            ledger_rounds.update(db, round_id, reference=self.platform.objects.save(reference))
        return [seat.submission_id for seat in rounds.seats_of(self.platform, round_id)]

    def seat(self, patch_id):
        self._judging, seating = patch_id, seats.Seating(self.platform, patch_id)
        seating.stress()
        return seating.judge()

    def play(self, *round_ids):
        for round_id in round_ids:
            for patch_id in self.open(round_id):
                self.seat(patch_id)
            closed = rounds.close_round(self.platform, round_id)
        return closed

    def _launch(self, rig, attempt, share, look, audit=None):
        if isinstance(speed := self.speeds[rig.patch.id], FailedStart):
            return rig.failed_start(attempt, speed)
        if isinstance(speed, Exception):
            raise speed
        launch = Launch(attempt=attempt, start=share.start, log=self.platform.objects.put(b"log"), log_tail="")
        if audit:
            launch = launch.but(probes=self.audits.get(rig.patch.id, NOT_ASKED))
        after = reply(100 * (1 + self.drift)) if self.drift else None
        pair = Pair(first="baseline", baseline=reply(100), candidate=reply(100 * (1 - speed)), baseline_after=after)
        for turn in schedule.turns(share, rig.campaign.manifest.timing):
            launch = launch.but(pairs=(*launch.pairs, *[pair.but(concurrency=len(turn))] * len(turn)))
            if lost_to := look(launch):
                return launch.but(lost_to=lost_to)
        return launch

    def _force(self, _, launches, reference, manifest):
        assert not audited(launches, reference)

        def rated(gap):
            same = {"token_ids": (1, 2), "logprobs": (-1, -1), "gaps": (0, gap), "text": "hi"}
            return [Forced(line=question.line, **same) for question, _ in timed(launches, reference)]

        return Forcing(baseline=rated(0), candidate=rated(2 if self._judging in self.wrong else 0))
