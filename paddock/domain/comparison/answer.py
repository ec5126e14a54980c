"""Whether B is faster than A, in a word and in a sentence."""

from typing import Literal

from paddock.judge.verdict import Gain, Score, as_fast

Answer = Literal["faster", "slower", "same", "unclear", "wrong"]


def answer_of(gain: Gain, margin: float) -> Answer:
    """A sure difference counts if it seems nearer to the margin than to none. A clear loss at any load is `slower`."""
    if (score := gain.score) is None or gain.unfounded:
        return "unclear"
    if gain.losses:
        return "slower"
    if -margin < score.low and score.high < margin:
        return "unclear" if gain.doubts else "same"
    if score.low > 0 and score.value > margin / 2:
        return "faster"
    return "slower" if score.high < 0 and score.value < -margin / 2 else "unclear"


def sentence(gain: Gain, margin: float, rule: str) -> str:
    assert gain.score
    answer, change = answer_of(gain, margin), change_of(gain.score, rule)
    if gain.unfounded:
        return f"B's time cannot be held against A's: {gain.unfounded}."
    if gain.losses and gain.score.high >= 0:
        return f"B is slower than A where {' and '.join(gain.losses)}. Over all, {change}."
    opening = {"same": f"B is as fast as A, to within {margin:.1%}", "unclear": "It is unclear whether B is faster"}
    parts = [change, *gain.losses, *(gain.doubts if answer != "slower" else ())]
    return f"{opening.get(answer, f'B is {answer} than A')}: {'; '.join(parts)}."


def change_of(score: Score, rule: str) -> str:
    interval = f"95% interval {score.low:+.1%} to {score.high:+.1%}"
    if rule == "goodput":
        return f"its goodput differs by {score.value:+.1%} ({interval})"
    if score.low > 0:
        return f"it saves {score.value:.1%} of the time ({interval}), which is {as_fast(score.value, rule)}"
    if score.high < 0:
        return f"it takes {-score.value:.1%} more time (95% interval {-score.high:+.1%} to {-score.low:+.1%})"
    return f"it saves {score.value:+.1%} of the time ({interval})"
