"""Whether B is faster than A. The answer may be looked at after each launch, and still errs at most once in 20."""

from fractions import Fraction
from typing import Literal

from paddock.domain.contest.gain import as_fast
from paddock.domain.contest.score import ALPHA, Score

Answer = Literal["faster", "slower", "same", "unclear", "wrong"]
# The first look has half of the chance of an error, and an interval for a median then needs this many turns.
FEWEST_PASSES = 7
# How much a launch's score is taken to vary, where no calibration says. That suits a calm machine.
LAUNCH_SD = 0.015


def alpha_of(look: int) -> Fraction:
    """Each look's chance of an error. However many there are, they add up to less than `ALPHA`."""
    return ALPHA / (look * (look + 1))


def answer_of(gain: Score, margin: float) -> Answer:
    """A difference counts if it is sure and seems to pass the margin. Only a whole interval within that is `same`."""
    if -margin < gain.low and gain.high < margin:
        return "same"
    if gain.low > 0 and gain.value > margin:
        return "faster"
    return "slower" if gain.high < 0 and gain.value < -margin else "unclear"


def sentence(answer: Answer, gain: Score, margin: float, rule: str) -> str:
    interval = f"95% interval {gain.low:+.1%} to {gain.high:+.1%}"
    if rule == "goodput":
        change = f"its goodput differs by {gain.value:+.1%} ({interval})"
    elif answer == "faster":
        change = f"it saves {gain.value:.1%} of the time ({interval}), which is {as_fast(gain.value, rule)}"
    elif answer == "slower":
        change = f"it takes {-gain.value:.1%} more time (95% interval {-gain.high:+.1%} to {-gain.low:+.1%})"
    else:
        change = f"it saves {gain.value:+.1%} of the time ({interval})"
    openings = {"same": f"B is as fast as A, to within {margin:.1%}", "unclear": "It is unclear which is faster"}
    if answer == "unclear":
        return f"{openings[answer]}: {change.replace('it saves', 'B saves').replace('its ', 'the ')}."
    return f"{openings.get(answer, f'B is {answer} than A')}: {change}."
