"""Runs the audit of a candidate, with the unpatched engine as its referee."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from paddock.adapters.engines.engine import Engine, EngineFailure, with_exception
from paddock.domain.workload import Pool
from paddock.judge.audit.evidence import Attempt, Audit, Exchange, Request
from paddock.judge.audit.findings import Due, due
from paddock.judge.audit.probe import BLOCK, CannotAsk, Draw, Setup, ask
from paddock.judge.audit.probes import PROBES
from paddock.judge.audit.rules import Tolerance
from paddock.judge.drawing import requests_of
from paddock.judge.evidence import ANY_QUESTION, Reference, Role
from paddock.judge.measuring import probing
from paddock.judge.measuring.sides import baseline_at_work
from paddock.judge.rules import Rules

log = logging.getLogger("paddock")


def audit_setup(rules: Rules, pool: Pool, reference: Reference, seed: str, unasked: Mapping[str, str]) -> Setup:
    questions = [question for stretch in reference.stretches for question in stretch.questions]
    tokenized = [each for each in questions if each.prompt_tokens] or [ANY_QUESTION]
    lines = {question.line for question in questions}
    return Setup(
        seed=seed,
        required=rules.audit.required if rules.audit else (),
        max_model_len=rules.engine.max_model_len,
        texts=[request.text for request in requests_of(pool) if request.line in lines],
        known=[(each.prompt_tokens, each.reply_tokens or each.prompt_tokens[-8:]) for each in tokenized],
        ended=[(each.prompt_tokens, each.reply_tokens) for each in reference.stop_questions],
        block_tokens=reference.block_tokens or BLOCK,
        parsers=reference.parsers,
        unasked=unasked,
        **reference.model_dump(include={"vocab_size", "step_tokens", "cache_tokens", "has_chat_template"}),
    )


class Auditor:
    """`start` gives a side's engine, which may be running already. `stop` ends one that has crashed or hung.

    `crash_log` is the log of the candidate's last crash.
    """

    def __init__(
        self,
        setup: Setup,
        tolerance: Tolerance,
        start: Callable[[Role], Engine],
        stop: Callable[[Role], None],
    ) -> None:
        self._setup, self._tolerance, self._start, self._stop = setup, tolerance, start, stop
        self._audit, self._unrated, self.crash_log = Audit(skipped=_skipped(setup)), list[Attempt](), ""

    def ask(self) -> bool:
        """Puts what is due to the engine that it is due from. False if nothing is."""
        started, waiting = time.monotonic(), self._rated_and_due()
        if waiting and not self._audit.attempts:
            self._setup = replace(self._setup, caches=self._finds_a_prompt_again())
        batches = [[each] for each in waiting if not PROBES[each.probe].share]
        for batch in filter(None, [*batches, [each for each in waiting if PROBES[each.probe].share]]):
            if not self._ask(batch):
                break
        self._audit = self._audit.but(seconds=self._audit.seconds + time.monotonic() - started)
        return bool(waiting)

    def finish(self) -> Audit:
        while self.ask():
            pass
        return self._audit

    def _finds_a_prompt_again(self) -> bool:
        """Only the audit's cost depends on this. An engine that fails here will fail a probe too."""
        words = Draw(self._setup, "cache", 1).words(min(BLOCK + 2, self._setup.max_model_len - 16))
        with (engine := self._start("candidate")).thawed():
            twice = probing.send(engine, [ask(words, 1), ask(words, 1, wave=1)], self._setup.vocab_size)
        return twice[1].answers[0].cached_tokens != 0

    def _ask(self, batch: Sequence[Due]) -> bool:
        """False if the engine crashed or hung, so that the rest must wait."""
        side, asked = batch[0].side, [_requests(self._setup, each.probe, each.draw) for each in batch]
        if batch[0][1:] != ("candidate", 1):
            log.info("The audit of %s is in doubt, and asks the %s", PROBES[batch[0].probe].title, side)
        engine = self._start(side)
        with engine.thawed():
            exchanges = probing.send(engine, [each for requests in asked for each in requests], self._setup.vocab_size)
            is_well = not any(a.error and not a.is_refusal for each in exchanges for a in each.answers)
            if not is_well:
                exchanges = self._explained(engine, side, exchanges)
        if not is_well:
            self._stop(side)
        answered = iter(exchanges)
        for each, requests in zip(batch, asked, strict=True):
            self._unrated.append(Attempt(**each._asdict(), exchanges=tuple(islice(answered, len(requests)))))
        return is_well

    def _explained(self, engine: Engine, side: str, exchanges: list[Exchange]) -> list[Exchange]:
        """Each error gains the exception from the engine's log, and says why the engine ended, if it has."""
        ending = None
        try:
            engine.raise_if_ending()
        except EngineFailure as failure:
            ending = str(failure)
        said = engine.log()
        if side == "candidate":
            self.crash_log = said
        explain = cache(lambda error: error and with_exception(ending or error, said))
        return [each.but(answers=tuple(a.but(error=explain(a.error)) for a in each.answers)) for each in exchanges]

    def _rated_and_due(self) -> list[Due]:
        if exchanges := [each for attempt in self._unrated if not attempt.errors for each in attempt.exchanges]:
            with baseline_at_work(referee := self._start("baseline")):
                ends = {reply[-1] for _, reply in self._setup.ended}
                rated = iter(probing.rate(referee, exchanges, self._setup.vocab_size, ends))
            self._unrated = [
                each if each.errors else each.but(exchanges=tuple(islice(rated, len(each.exchanges))))
                for each in self._unrated
            ]
        self._audit, self._unrated = self._audit.but(attempts=(*self._audit.attempts, *self._unrated)), []
        return due(self._audit, self._setup.required, self._tolerance)


def _requests(setup: Setup, probe: str, draw: int) -> Sequence[Request]:
    every = PROBES[probe].requests(Draw(setup, probe, draw))
    if not (requests := [each for each in every if setup.unasked.keys().isdisjoint(each.body)]):
        raise CannotAsk(next(why for name, why in setup.unasked.items() if name in every[0].body))
    return requests


def _skipped(setup: Setup) -> dict[str, str]:
    reasons = {}
    for name in PROBES:
        try:
            _requests(setup, name, 1)
        except CannotAsk as reason:
            reasons[name] = str(reason)
    return reasons
