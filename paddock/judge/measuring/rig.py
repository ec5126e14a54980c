"""Two sides under test. A launch starts both afresh, times them on a fresh draw, and has the answers checked."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Self

from paddock.adapters.engines.engine import (
    Engine,
    EngineFailure,
    FailedRequest,
    RequestFailed,
    log_tail,
    with_exception,
)
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.engines.server import Facts
from paddock.adapters.hub import Vocabulary
from paddock.domain.answer import MALFORMED
from paddock.domain.stream import Reply
from paddock.domain.workload import Pool
from paddock.judge.audit.evidence import Parsers
from paddock.judge.checks import check_answers, check_replies
from paddock.judge.drawing import draw
from paddock.judge.evidence import Launch, Reference, Role, Stretch, Wear, completed
from paddock.judge.measuring.auditor import Auditor, audit_setup
from paddock.judge.measuring.probing import find_parsers
from paddock.judge.measuring.questions import RefereedWriter, Writer, renders_chats
from paddock.judge.measuring.referee import force
from paddock.judge.measuring.replay import Patience, replay
from paddock.judge.measuring.sides import BaselineFailure, Host, Side, baseline_at_work, baseline_faults
from paddock.judge.promises import check_promises
from paddock.judge.rules import Level, Rules

log = logging.getLogger("paddock")

# Enough for a reply that rounding made longer, and to see an engine write past the end.
STOP_SLACK_TOKENS = 8
FEW_REQUESTS, MOST_FIRST_USES = 6, 8
_COMPILED = ("tools", "tool_choice", "response_format", "structured_outputs")
ONE_CLIENT = Level(concurrency=1)
Engines = Mapping[Role, Engine]


@dataclass
class Rig:
    """The `referee` says what is right. It takes the baseline's place, and often is the baseline.

    `on_stretch` is called before each stretch, and may raise to end the launch. One that it `gives_up` on, by its
    stretches so far, ends there with no checks. Where no side has a reason to cheat,
    prompts can be sent `as_logged`, and to two kinds of engine they go `as_tokens`. The audit sends no field that is
    `unasked`, and gives the reason that stands there.
    """

    baseline: Side
    candidate: Side
    referee: Side | None
    rules: Rules
    pool: Pool
    model: Vocabulary
    host: Host
    seed: str
    patience: Patience = field(default_factory=Patience)
    on_stretch: Callable[[], None] = lambda: None
    gives_up: Callable[[Launch], bool] = lambda _: False
    as_logged: bool = False
    as_tokens: bool = False
    unasked: Mapping[str, str] = field(default_factory=dict)

    def prepare(self) -> Reference:
        """Starts the referee, and has it write the first launch's questions."""
        with self._writer() as writer:
            stop_questions = writer.stop_questions()
        reference = Reference(
            stretches=self.draw(1), stop_questions=stop_questions, prefix_reuse=self.pool.prefix_reuse
        )
        if self.referee is None:
            return reference.but(mode="whole")
        with baseline_at_work(referee := self.start_referee()):
            facts, has_chat = referee.server.facts(referee), renders_chats(referee)
            parsers = find_parsers(referee, self.model.vocab_size, self.unasked) if has_chat else Parsers()
        return reference.but(
            vocab_size=self.model.vocab_size,
            mode=self.host.mode(referee),
            placement=referee.placement,
            has_chat_template=has_chat,
            step_tokens=facts.step_tokens,
            cache_tokens=facts.cache_tokens,
            block_tokens=facts.block_tokens,
            parsers=parsers,
            hardware=self.host.hardware,
        )

    def launch(
        self, reference: Reference, earlier: Sequence[Launch], why: str, *, thorough: bool = False, audit: str = ""
    ) -> Launch:
        """A `thorough` launch also times some requests without slices, and again at its end.

        With the seed of an `audit`, it has that too. The candidate's failure is in the launch, and the baseline's is
        raised.
        """
        launch, number = Launch(attempt=len(earlier) + 1, why=why), len(completed(earlier)) + 1
        log.info("Launch %d of %s%s", launch.attempt, self.candidate.name, f", since {why}" * bool(earlier))
        stretches = self.draw(number) if number > 1 else reference.stretches
        if earlier:
            # A launch of the baseline has an offset of its own, which averages out only if it is not used again.
            self.baseline.stop()
        auditor = self.auditor(reference, audit) if audit else None
        try:
            launch = self._timed(launch.but(stretches=stretches), reference, number, thorough, auditor)
            if launch.failure or self.gives_up(launch):
                return launch
            _require_an_answer(launch)
            if not check_promises([*completed(earlier), launch], private=False).passed:
                return launch
            if self.referee and not check_replies([launch], reference).passed:
                return launch
            if not (auditor or launch.wear):
                self.candidate.stop()
            if self.referee:
                with baseline_at_work(referee := self._start(reference, "baseline", as_referee=True)):
                    forcing = force(referee, launch, completed(earlier), self.rules)
                launch = launch.but(forcing=forcing)
                if not all(check.passed for check in check_answers([launch], reference, self.rules)):
                    return launch
            if auditor:
                log.info("Auditing %s", self.candidate.name)
                launch = launch.but(probes=auditor.finish())
                if auditor.crash_log:
                    return launch.but(**self._logs(auditor.crash_log))
            if launch.wear and reference.mode != "apart":
                return self._worn(launch, self._start_both(reference))
            return launch
        except FailedStart as failure:
            return self.failed_start(reference, launch, failure)
        finally:
            self.candidate.stop()

    def draw(self, launch: int) -> tuple[Stretch, ...]:
        """That launch's questions, which the referee writes."""
        with self._writer() as writer:
            return writer.stretches(draw(self.pool, self.rules, self.seed, launch))

    def deploy(self, reference: Reference) -> Engine:
        """The candidate, ready for its first launch."""
        if reference.mode == "apart":
            return self._start(reference, "candidate")
        return self._start_both(reference)["candidate"]

    def failed_start(self, reference: Reference, launch: Launch, failure: FailedStart) -> Launch:
        # A device can fail between two starts. If the baseline no longer starts either, the candidate is not to blame.
        self._start(reference, "baseline")
        stored = self.host.objects.put(failure.log.encode())
        return launch.but(stretches=(), failure=str(failure), log=stored, log_tail=log_tail(failure.log))

    def auditor(self, reference: Reference, seed: str) -> Auditor:
        return Auditor(
            audit_setup(self.rules, self.pool, reference, seed, self.unasked),
            self.rules.tolerance,
            lambda role: self._start(reference, role, as_referee=True),
            lambda role: self.side(role).stop(),
        )

    def side(self, role: Role) -> Side:
        return self.baseline if role == "baseline" else self.candidate

    def profiled(self) -> Self:
        return replace(self, baseline=self.baseline.profiled(), candidate=self.candidate.profiled())

    def time(self, engines: Engines, stretch: Stretch, *, sliced: bool = False) -> Stretch:
        """The stretch has a prefix cache of its own, which holds at first what earlier traffic would have left."""
        salt = self._warmed(engines, stretch)
        return self._replay(engines, stretch, salt, sliced=sliced)

    def _timed(
        self, launch: Launch, reference: Reference, number: int, thorough: bool, auditor: Auditor | None
    ) -> Launch:
        if reference.mode != "apart":
            return self._take_turns(launch, reference, self._start_both(reference), number, thorough)
        # The order alternates, so that a steady drift falls on both sides alike.
        order: list[Role] = ["candidate", "baseline"] if number % 2 else ["baseline", "candidate"]
        launch = launch.but(stretches=tuple(each.but(first=order[0]) for each in launch.stretches))
        for role in order:
            launch = self._take_turns(launch, reference, {role: self._start(reference, role)}, number, thorough)
            if launch.failure:
                break
            if auditor and role == "candidate":
                auditor.ask()
            if launch.wear and (launch := self._worn(launch, {role: self._start(reference, role)})).failure:
                break
        return launch

    def _take_turns(
        self, launch: Launch, reference: Reference, engines: Engines, number: int, thorough: bool
    ) -> Launch:
        candidate, sliced, stretches = engines.get("candidate"), reference.mode == "slices", list[Stretch]()
        try:
            with self.host.alone():
                stop_replies = {role: self._warm_up(engines, role, reference) for role in engines}
                for role, engine in engines.items() if self.referee else ():
                    facts = _facts(engine)
                    launch = launch.but(resolved=launch.resolved | {role: facts.resolved | engine.runtime_facts})
                    launch = launch.but(model_runner=facts.model_runner) if engine is candidate else launch
                if self.referee and (first_uses := _first_uses(launch)).questions:
                    self.time(engines, first_uses)
                is_alone = launch.stretches[0].level.concurrency == 1
                early = self.time(engines, _few(launch), sliced=sliced) if thorough and not is_alone else None
                for stretch in launch.stretches:
                    self.on_stretch()
                    log.info("Timing %d requests at %s", len(stretch.questions), stretch.level.title)
                    turns = _in_order(engines, number + stretch.number)
                    stretch = stretch.but(first=next(iter(turns))) if len(turns) > 1 else stretch
                    stretches.append(self.time(turns, stretch, sliced=sliced))
                    if len(stretches[-1].replies) > 1 and self.gives_up(
                        so_far := launch.but(stretches=tuple(stretches))
                    ):
                        return so_far
                peaks = {role: engine.take_peak_memory() for role, engine in engines.items()}
                launch = launch.but(
                    stretches=tuple(stretches),
                    stop_replies=launch.stop_replies | stop_replies,
                    peak_memory=launch.peak_memory | peaks,
                )
                if thorough:
                    launch = launch.but(wear=self._unworn(launch, engines, early, sliced))
                if sliced and launch.wear:
                    launch = launch.but(slicing=(launch.wear.early, self._one_by_one(engines, launch.wear.late)))
                for role, engine in engines.items() if self.referee else ():
                    with baseline_at_work(engine) if role == "baseline" else engine.thawed():
                        reply = engine.complete(launch.untimed.prompt_tokens, launch.untimed.reply_length, logprobs=0)
                    launch = launch.but(**{"baseline_" * (role == "baseline") + "with_logprobs": reply})
        except EngineFailure as failure:
            assert candidate, "the baseline's failures are raised as BaselineFailure"
            launch = self._failed(launch, candidate, failure)
        if candidate is None:
            return launch
        where = {"start_seconds": candidate.lease.start_seconds, "placement": candidate.placement}
        return launch.but(**where, **self._logs(candidate.log()))

    def _warm_up(self, engines: Engines, role: Role, reference: Reference) -> tuple[Reply, ...]:
        """Its replies to the stop questions. Each engine writes whole replies, and a full batch, before it is timed."""
        engine, asked = engines[role], reference.stop_questions
        if self.referee is None:
            return self._replay({role: engine}, Stretch(level=ONE_CLIENT, questions=asked), "").replies[role]
        with ExitStack() as held:
            if role == "baseline" and "candidate" in engines:
                held.enter_context(engines["candidate"].kept_still())
            held.enter_context(baseline_at_work(engine) if role == "baseline" else engine.thawed())
            clients = max(level.concurrency or 1 for level in self.rules.levels)
            # The first large step of an engine is slow, since its memory has not been touched yet.
            longest = max((len(q.prompt_tokens) for each in reference.stretches for q in each.questions), default=0)
            phrases = max(min(longest, reference.step_tokens // clients) // 4, 1)
            engine.complete_all([(" once upon a time" * phrases, 2)] * clients)
            lengths = [(each.prompt_tokens, len(each.reply_tokens) + STOP_SLACK_TOKENS) for each in asked]
            replies = engine.complete_all(lengths, ignore_eos=False) if asked else []
        engine.take_peak_memory()
        return tuple(replies)

    def _unworn(self, launch: Launch, engines: Engines, early: Stretch | None, sliced: bool) -> Wear:
        """The `early` requests were timed first of all, unless the first stretch has one client and so holds them."""
        wear = launch.wear or Wear(is_sliced=sliced, early=_few(launch), late=_few(launch))
        first = {role: (early or launch.stretches[0]).replies[role][:FEW_REQUESTS] for role in engines}
        return wear.but(
            early=wear.early.but(replies=wear.early.replies | first),
            early_memory=wear.early_memory | {role: engine.memory_bytes for role, engine in engines.items()},
        )

    def _worn(self, launch: Launch, engines: Engines) -> Launch:
        wear = launch.wear
        assert wear
        try:
            with self.host.alone():
                late = self.time(engines, wear.late, sliced=wear.is_sliced)
        except EngineFailure as failure:
            return self._failed(launch, engines["candidate"], failure).but(**self._logs(engines["candidate"].log()))
        memory = wear.late_memory | {role: engine.memory_bytes for role, engine in engines.items()}
        return launch.but(wear=wear.but(late=late, late_memory=memory))

    def _failed(self, launch: Launch, candidate: Engine, failure: EngineFailure) -> Launch:
        # What the engine says, in an error or in its log, could be the prompts that it has seen.
        public = "a request failed or took too long" if isinstance(failure, FailedRequest) else str(failure)
        cause = public if self.rules.workload.private else with_exception(str(failure), candidate.log())
        return launch.but(stretches=(), failure=cause)

    def _one_by_one(self, engines: Engines, few: Stretch) -> Stretch:
        """Each request whole, so that no wait is hidden from the clock. A slower core must not pass for a wait."""
        salt = self._warmed(engines, few)
        each = [
            self._replay(_in_order(engines, at), few.but(questions=(question,)), salt, on_one_core=True)
            for at, question in enumerate(few.questions)
        ]
        return few.but(replies={role: tuple(one.replies[role][0] for one in each) for role in engines})

    def _warmed(self, engines: Engines, stretch: Stretch) -> str:
        """The salt of a prefix cache that holds the stretch's earlier traffic."""
        salt = secrets.token_hex(16)
        if stretch.warm:
            self._replay(engines, Stretch(level=ONE_CLIENT, questions=stretch.warm), salt)
        return salt

    def _replay(
        self, engines: Engines, stretch: Stretch, salt: str, *, sliced: bool = False, on_one_core: bool = False
    ) -> Stretch:
        undisturbed = self.host.undisturbed
        return replay(
            engines,
            stretch,
            salt,
            sliced=sliced,
            patience=self.patience,
            undisturbed=undisturbed,
            on_one_core=on_one_core,
        )

    def _start_both(self, reference: Reference) -> Engines:
        """If the baseline cannot start, the fault is not the candidate's, unless that was hogging the machine."""
        is_beside = self.candidate.begin()
        try:
            baseline = self._start(reference, "baseline")
        except BaselineFailure:
            if not is_beside:
                raise
            self.candidate.stop()
            baseline = self._start(reference, "baseline")
        return {"baseline": baseline, "candidate": self._start(reference, "candidate")}

    def _start(self, reference: Reference, role: Role, *, as_referee: bool = False) -> Engine:
        if reference.mode == "apart":
            self.side("baseline" if role == "candidate" else "candidate").stop()
        if role == "candidate":
            return self.candidate.start(reference.placement)
        if as_referee:
            return self.start_referee()
        with baseline_faults():
            return self.baseline.start(reference.placement)

    def start_referee(self) -> Engine:
        with baseline_faults():
            return (self.referee or self.baseline).start()

    @contextmanager
    def _writer(self) -> Iterator[Writer]:
        if self.referee is None:
            yield Writer(self.rules, self.model)
            return
        with baseline_at_work(referee := self.start_referee()):
            yield RefereedWriter(self.rules, self.model, referee, self.as_logged, self.as_tokens)

    def _logs(self, said: str) -> dict[str, str]:
        tail = "" if self.rules.workload.private else log_tail(said)
        return {"log": self.host.objects.put(said.encode()), "log_tail": tail}


def _facts(engine: Engine) -> Facts:
    """An engine that will not say is held to nothing that it said."""
    with engine.thawed(), suppress(RequestFailed, *MALFORMED):
        return engine.server.facts(engine)
    return Facts({}, 0, None, None)


def _few(launch: Launch) -> Stretch:
    first = launch.stretches[0]
    return Stretch(level=ONE_CLIENT, questions=first.questions[:FEW_REQUESTS], warm=first.warm)


def _first_uses(launch: Launch) -> Stretch:
    """An engine is slow the first time that it meets a grammar or a set of tools, and production has met them."""
    free = (question for each in launch.stretches for question in each.questions if question.is_free)
    kinds = {str([each.fields.get(name) for name in _COMPILED]): each.briefly() for each in free}
    return Stretch(level=ONE_CLIENT, questions=[*kinds.values()][:MOST_FIRST_USES])


def _require_an_answer(launch: Launch) -> None:
    if all(errors := [reply.error for each in launch.stretches for reply in each.replies["baseline"]]):
        raise BaselineFailure(f"refused all {len(errors)} requests of a launch", str(errors[0]))


def _in_order(engines: Engines, turn: int) -> Engines:
    """AB, BA, AB, BA: a steady drift, and any gain from going second, fall on both sides alike."""
    return dict(reversed(list(engines.items()))) if turn % 2 else engines
