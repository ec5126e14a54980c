"""Who leads. Only the scores of one round decide it."""

from collections.abc import Sequence
from dataclasses import dataclass

from domain.contest.score import Score


@dataclass(frozen=True)
class Entry:
    submission_id: str
    score: Score
    is_leader: bool = False


@dataclass(frozen=True)
class Decision:
    leader_id: str | None
    reason: str


def decide_leader(entries: Sequence[Entry], margin: float) -> Decision:
    """A challenger leads only if its whole interval clears the leader, or the baseline, by `margin`.

    Nobody leads who worsens total time. `entries` are in order of commitment, which breaks a tie.
    """
    fit = [entry for entry in entries if entry.score.total_speedup >= 0 and entry.score.value > 0]
    leader = next((entry for entry in fit if entry.is_leader), None)
    rival, bar = (leader.submission_id, leader.score.value + margin) if leader else ("the baseline", margin)
    if clear := [entry for entry in fit if not entry.is_leader and entry.score.low > bar]:
        best = max(clear, key=lambda entry: entry.score.value)
        reason = f"its interval starts at {best.score.low:+.1%}, above the {bar:+.1%} needed to beat {rival}"
        return Decision(best.submission_id, f"{best.submission_id} takes the lead: {reason}")
    outcome = f"{leader.submission_id} keeps the lead" if leader else "nobody leads"
    return Decision(leader.submission_id if leader else None, f"{outcome}: no challenger clearly beat {bar:+.1%}")
