"""Which settings to try next, and which to prove. It is told what the judge found, and measures nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from paddock.domain.bench.capacity import Capacity
from paddock.domain.comparison.space import UNSET, Choices, Space
from paddock.domain.frozen import Frozen
from paddock.judge.verdict import Score

# One launch reads about this far off, so a smaller gain does not replace the best so far.
LEAST_GAIN = 0.015
# The library's own proposals end after this many in a row that gain nothing.
PATIENCE, MOST_PROOFS, _MOST_ASKS = 2, 3, 100
Outcome = Literal["best so far", "no better", "wrong", "crashed", "ruled out"]


class Trial(Frozen):
    """One launch against the best so far, from which it differs by its `changes`. `score` is of that launch.

    `gain` is the logarithm of its ratio to the start, summed along the way. It only orders the trials, and is never
    reported. `proof` is the verdict against the start, for one that got so far.
    """

    choices: dict[str, str]
    changes: dict[str, str]
    outcome: Outcome
    score: Score | None = None
    gain: float | None = None
    reason: str | None = None
    seconds: float = 0
    proof: str | None = None


class Tuning(Frozen):
    """What `tune` adds to its proof. `settings` and `command` are the winner's, or else the start's."""

    settings: str
    command: str
    capacity: Capacity | None = None
    trials: tuple[Trial, ...] = ()
    entered: str | None = None


@dataclass
class Search:
    """Launches are dear, so the likeliest gains go first: the engine's defaults, and then one change at a time.

    Optuna's TPE then proposes combinations, from all that is known by then.
    """

    space: Space
    start: Choices
    trials: list[Trial] = field(default_factory=list)

    @property
    def best(self) -> tuple[Choices, float]:
        """With its gain."""
        last = next((each for each in reversed(self.trials) if each.outcome == "best so far"), None)
        return (last.choices, last.gain or 0) if last else (self.start, 0)

    def next(self) -> Choices | None:
        tried = [self.start, *(each.choices for each in self.trials)]
        return next((each for each in self._proposals() if each not in tried), None)

    def to_prove(self, least: float) -> Trial | None:
        """The best that gains `least`. It lacks the last change of each wrong one, which is the first suspect."""
        proved = [each for each in self.trials if each.proof]
        suspects = [each.changes.items() for each in proved if each.proof == "wrong"]
        left = [
            each
            for each in self.trials
            if not each.proof and each.outcome in ("best so far", "no better") and (each.gain or 0) > least
            if not any(suspect <= each.choices.items() for suspect in suspects)
        ]
        # Only the best so far has had its answers checked, and it has the fewest changes that seemed to matter.
        ranked = max(
            left, key=lambda each: (each.gain or 0) + LEAST_GAIN * (each.outcome == "best so far"), default=None
        )
        return ranked if len(proved) < MOST_PROOFS else None

    def _proposals(self) -> Iterator[Choices]:
        best = self.best[0]
        yield {name: UNSET if UNSET in self.space[name] else own for name, own in self.start.items()}
        known = {*self.start.items(), *(each for trial in self.trials for each in trial.changes.items())}
        # Each setting's first choice comes before any setting's second.
        for rank in range(max(map(len, self.space.values()), default=0)):
            for name, choices in self.space.items():
                if rank < len(choices) and (name, choices[rank]) not in known:
                    yield {**best, name: choices[rank]}
        fruitless = self.trials[-PATIENCE:]
        if len(fruitless) < PATIENCE or any(e.outcome == "best so far" or len(e.changes) == 1 for e in fruitless):
            yield from self._combinations()

    def _combinations(self) -> Iterator[Choices]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        usable = dict(self._usable())
        kinds: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.CategoricalDistribution(own) for name, own in usable.items()
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=len(self.trials))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for choices, gain in ((self.start, 0.0), *((each.choices, each.gain) for each in self.trials)):
            if all(choice in usable[name] for name, choice in choices.items()):
                study.add_trial(optuna.trial.create_trial(params=dict(choices), distributions=kinds, value=gain or 0))
        for _ in range(_MOST_ASKS):
            yield (asked := study.ask(kinds)).params
            # Told that it was no gain, the sampler turns to others.
            study.tell(asked, min(each.gain or 0 for each in self.trials))

    def _usable(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Each setting's choices, but for those that failed or clearly lost as the only change."""
        alone = (each for each in self.trials if len(each.changes) == 1)
        bad = {item for e in alone if e.gain is None or (e.score and e.score.high < 0) for item in e.changes.items()}
        for name, choices in self.space.items():
            yield (
                name,
                [each for each in dict.fromkeys([self.start[name], *choices]) if (name, each) not in bad]
                or [self.best[0][name]],
            )
