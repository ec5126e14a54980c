"""One launch of a candidate, timed against the baseline. Each launch is asked a prompt once, and then ended."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from paddock.adapters.engines.engine import Engine, EngineFailure, FailedRequest, log_tail, with_exception
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.vllm.logs import model_runner
from paddock.domain.audit.probe import Setup
from paddock.domain.contest import schedule
from paddock.domain.contest.measurements import Launch, Pair, Question, Reference, Side, turn_order
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.overrides import Overrides
from paddock.domain.stream import Reply
from paddock.domain.traffic.rules import TrafficRules
from paddock.services.contest import engines
from paddock.services.contest.audit import Auditor
from paddock.services.exclusive_use import alone, uninterrupted
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

WARM_UP_TOKENS = 2
# Enough for a reply that rounding made longer, and to see an engine write past the end.
STOP_SLACK_TOKENS = 8

Look = Callable[[Launch], str | None]
"""Is given the launch so far after each turn, and names the rival that it has lost to, to end it."""

Bracket = tuple[list[list[Reply]], dict[Side, int]]
"""The baseline's replies in each turn, and its peak memory."""

# The bracket from just before each deployed candidate. A later run times its own, since these go stale.
_FIRST_BRACKETS: dict[str, Bracket] = {}


@dataclass
class Rig:
    """With no `patch`, the candidate is the baseline again. `turn_seconds` adds up the time spent on turns."""

    platform: Platform
    campaign: Campaign
    round_id: str
    patch: Patch | None
    reference: Reference
    turn_seconds: float = field(default=0.0, init=False)
    _peak_memory: dict[Side, int] = field(default_factory=dict, init=False)

    @property
    def owner(self) -> str:
        return engines.candidate_owner(self.round_id, self.patch.id if self.patch else "unchanged")

    def deploy(self, share: range | None = None) -> Engine:
        """The baseline starts first: if it cannot, the fault is the platform's and not the patch's.

        Where the two do not fit together, it is timed on `share` before it makes room.
        """
        if self.reference.mode == "turns":
            self.baseline()
        elif not self.platform.engines.running(self.owner, 0):
            turns = schedule.turns(share or range(len(self.reference.questions)), self.campaign.manifest.turns)
            before = self._first_bracket(list(turns))
            _FIRST_BRACKETS[self.candidate().lease.engine_id] = before
        return self.candidate()

    def launch(self, attempt: int, share: range, look: Look = lambda _: None, audit: Setup | None = None) -> Launch:
        """With `audit`, the engine that was timed is then audited."""
        launch = Launch(attempt=attempt, start=share.start, log="", log_tail="")
        turns, self._peak_memory = list(schedule.turns(share, self.campaign.manifest.turns)), {}
        auditor = self.auditor(audit) if audit else None
        try:
            if self.reference.mode == "turns":
                launch = self._in_turns(launch, turns, look)
            else:
                launch = self._bracketed(launch, turns, look, auditor)
            launch = launch.but(peak_memory=self._peak_memory)
            if not auditor or launch.failure:
                return launch
            log.info("Auditing %s", self.owner)
            launch = launch.but(probes=auditor.finish())
            return launch.but(**self._logs(auditor.crash_log)) if auditor.crash_log else launch
        except FailedStart as failure:
            return self.failed_start(attempt, failure)
        finally:
            self.stop("candidate")

    def auditor(self, setup: Setup) -> Auditor:
        return Auditor(setup, self.campaign.manifest.tolerance, self._for_audit, self.stop)

    def failed_start(self, attempt: int, failure: FailedStart) -> Launch:
        stored = self.platform.objects.put(failure.log.encode())
        return Launch(attempt=attempt, failure=str(failure), log=stored, log_tail=log_tail(failure.log))

    def renew_baseline(self) -> None:
        """A launch of the baseline has an offset of its own, which averages out only if it is not used again."""
        if self.reference.mode == "turns":
            self.stop("baseline")

    def _for_audit(self, side: str) -> Engine:
        if self.reference.mode != "turns":
            self.stop("baseline" if side == "candidate" else "candidate")
        return self.candidate() if side == "candidate" else self.referee()

    def stop(self, side: str) -> None:
        self.platform.engines.stop(self.owner if side == "candidate" else engines.baseline_owner(self.round_id))

    def _start_both(self, attempt: int) -> tuple[Engine, Engine]:
        """They swap which starts first, since that decides which pages of memory each one gets."""
        if attempt % 2:
            return self.baseline(), self.candidate()
        candidate = self.candidate()
        try:
            with candidate.kept_still():
                return self.baseline(), candidate
        except EngineFailure as failure:
            raise FailedStart(str(failure), candidate.log()) from None

    def _in_turns(self, launch: Launch, turns: Sequence[range], look: Look) -> Launch:
        baseline, candidate = self._start_both(launch.attempt)

        @contextmanager
        def turn_of(side: Side) -> Iterator[Engine]:
            if side == "candidate":
                with candidate.thawed():
                    yield candidate
            else:
                with candidate.kept_still(), engines.baseline_at_work(baseline):
                    yield baseline

        def pairs() -> Iterator[list[Pair]]:
            with turn_of("baseline"):
                self._ask_to_stop(baseline)
            for turn in turns:
                replies = {}
                with uninterrupted(self.platform):
                    for side in (order := turn_order(turn.start // self.campaign.manifest.turns.pass_size)):
                        with turn_of(side) as engine:
                            replies[side] = self.take_turn(engine, turn)
                yield self._paired(turn, order[0], replies["baseline"], replies["candidate"])

        return self._examine(candidate, launch, pairs(), look)

    def _bracketed(self, launch: Launch, turns: Sequence[range], look: Look, auditor: Auditor | None) -> Launch:
        """For engines that do not both fit: baseline, candidate, baseline."""
        deployed = self.platform.engines.running(self.owner, 0)
        ahead = _FIRST_BRACKETS.pop(deployed.lease.engine_id if deployed else "", None)
        before, self._peak_memory = ahead or self._first_bracket(turns)
        candidate = self.candidate()

        def pairs() -> Iterator[list[Pair]]:
            for turn, earlier in zip(turns, before, strict=True):
                with candidate.thawed():
                    replies = self.take_turn(candidate, turn)
                yield self._paired(turn, "baseline", earlier, replies)

        launch = self._examine(candidate, launch, pairs(), look)
        if auditor and not launch.failure:
            auditor.ask()
        self.stop("candidate")
        if launch.failure:
            return launch
        after = [reply for turn in self.baseline_alone([t for t in turns if t.start in launch.share]) for reply in turn]
        both = (pair.but(baseline_after=reply) for pair, reply in zip(launch.pairs, after, strict=True))
        return launch.but(pairs=tuple(both))

    def _first_bracket(self, turns: Sequence[range]) -> Bracket:
        self.stop("candidate")
        before = self.baseline_alone(turns)
        self.stop("baseline")
        return before, self._peak_memory

    def _examine(self, candidate: Engine, launch: Launch, pairs: Iterator[list[Pair]], look: Look) -> Launch:
        log.info("Timing %s against the baseline, in launch %d", self.owner, launch.attempt)
        private = self.campaign.manifest.workload.private
        try:
            with alone(self.platform, in_turns=self.reference.mode == "turns"):
                with candidate.thawed():
                    launch = launch.but(stop_replies=self._ask_to_stop(candidate))
                for turn in pairs:
                    launch = launch.but(pairs=(*launch.pairs, *turn))
                    if lost_to := look(launch):
                        launch = launch.but(lost_to=lost_to)
                        break
                with candidate.thawed():
                    first = self.reference.questions[launch.start]
                    audit = candidate.complete(first.prompt_tokens, first.reply_length, logprobs=0)
                launch = launch.but(audit=audit)
        except EngineFailure as failure:
            # What the engine says, in an error or in its log, could be the prompts that it has seen.
            public = "a request failed or took too long" if isinstance(failure, FailedRequest) else str(failure)
            launch = launch.but(failure=public if private else with_exception(str(failure), candidate.log()))
        said = candidate.log()
        return launch.but(
            start_seconds=candidate.lease.start_seconds,
            placement=candidate.placement,
            model_runner=model_runner(said),
            **self._logs(said),
        )

    def _logs(self, said: str) -> dict[str, str]:
        tail = "" if self.campaign.manifest.workload.private else log_tail(said)
        return {"log": self.platform.objects.put(said.encode()), "log_tail": tail}

    def baseline_alone(self, turns: Sequence[range]) -> list[list[Reply]]:
        baseline, replies = self.baseline(), []
        with alone(self.platform):
            with engines.baseline_at_work(baseline):
                self._ask_to_stop(baseline)
            for turn in turns:
                # It is frozen between turns as the candidate is, so that both are treated alike.
                with engines.baseline_at_work(baseline):
                    replies.append(self.take_turn(baseline, turn))
        return replies

    def _ask_to_stop(self, engine: Engine) -> tuple[Reply, ...]:
        """Both engines are asked these first, so that each has written whole replies before it is timed."""
        return tuple(
            engine.complete(question.prompt_tokens, len(question.reply_tokens) + STOP_SLACK_TOKENS, ignore_eos=False)
            for question in self.reference.stop_questions
        )

    def take_turn(self, engine: Engine, turn: range) -> list[Reply]:
        started, questions = time.monotonic(), self.reference.questions[turn.start : turn.stop]
        # The first request after a thaw pays for cold caches and overdue timers.
        engine.complete(self.reference.warm_up_tokens, WARM_UP_TOKENS)
        engine.take_peak_memory()
        if rules := self.campaign.manifest.traffic:
            replies = self._replay(engine, questions, turn.start // rules.window, rules)
        else:
            replies = engine.complete_all([(question.prompt_tokens, question.reply_length) for question in questions])
        side: Side = "candidate" if engine.lease.owner == self.owner else "baseline"
        self._peak_memory[side] = max(self._peak_memory.get(side, 0), engine.take_peak_memory())
        self.turn_seconds += time.monotonic() - started
        return replies

    def _replay(self, engine: Engine, questions: Sequence[Question], number: int, rules: TrafficRules) -> list[Reply]:
        """A window's requests share a prefix cache, which holds at first what earlier traffic would have left."""
        window, salt, request = self.reference.windows[number], secrets.token_hex(16), engine.server.window_request
        engine.replay([request(prefix, (), 1, {}, salt) for prefix in window.warm], clients=1)
        requests = [
            request(q.prompt_tokens, q.messages, q.reply_length, q.sampling.model_dump(exclude_defaults=True), salt)
            for q in questions
        ]
        clients = len(requests) if window.due_s else int(self.campaign.manifest.level_of(number).load)
        return engine.replay(requests, clients, [due / rules.speed for due in window.due_s], window.follows)

    def _paired(self, turn: range, first: Side, baseline: Sequence[Reply], candidate: Sequence[Reply]) -> list[Pair]:
        window = turn.start // len(turn) if self.reference.windows else None
        return [
            Pair(first=first, baseline=theirs, candidate=own, concurrency=len(turn), window=window, tier=asked.tier)
            for asked, theirs, own in zip(self.reference.questions[turn.start :], baseline, candidate, strict=False)
        ]

    def with_flags(self, added: Overrides) -> Self:
        """The same pair, to be started with more flags."""
        manifest = self.campaign.manifest
        return replace(
            self, campaign=self.campaign.but(manifest=manifest.but(engine=added.applied_to(manifest.engine)))
        )

    def referee(self) -> Engine:
        return engines.start_referee(self.platform, self.campaign, self.round_id)

    def baseline(self) -> Engine:
        return engines.start_baseline(self.platform, self.campaign, self.round_id, self.reference.placement)

    def candidate(self) -> Engine:
        return engines.start_candidate(self.platform, self.campaign, self.owner, self.patch, self.reference.placement)
