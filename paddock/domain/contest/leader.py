"""Who leads. The lead changes hands only when a round and its confirmation agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from paddock.domain.contest.manifest import Scoring
from paddock.domain.contest.score import Score, Turn, centre, estimate, less, pooled, score, total_speedup

BASELINE = "the baseline"


@dataclass(frozen=True)
class Entry:
    """A scored seat. `rounds` holds its turns in a round, and then those in the confirmation, if there is one."""

    submission_id: str
    rounds: Sequence[Sequence[Turn]]
    is_leader: bool = False


@dataclass(frozen=True)
class Decision:
    """`to_confirm` are the seats of the confirmation that must follow. `vacated` is a leader that gains no more."""

    leader_id: str | None
    reason: str
    to_confirm: tuple[str, ...] = ()
    vacated: str | None = None


def decide_round(entries: Sequence[Entry], rules: Scoring) -> Decision:
    """Nothing changes yet: challengers that clear the margin, or a leader in doubt, go on to a confirmation."""
    leader = next((entry for entry in entries if entry.is_leader), None)
    rival = leader if leader and beats_baseline(leader) else None
    clear = [e.submission_id for e in entries if not e.is_leader and _clears_margin(e, rival, rules)]
    leads = [leader.submission_id] if leader else []
    if clear:
        reason = f"{', '.join(clear)} beat {name_of(rival)} by more than {rules.margin:.1%}, which is to be confirmed"
    elif rival is not leader:
        reason = f"{name_of(leader)} did not beat the baseline, which is to be confirmed"
    else:
        outcome = f"{name_of(leader)} keeps the lead" if leader else "nobody leads"
        return Decision(_id(leader), f"{outcome}: no challenger beat {name_of(rival)} by more than {rules.margin:.1%}")
    return Decision(_id(leader), reason, (*leads, *clear))


def decide_confirmation(entries: Sequence[Entry], rules: Scoring) -> Decision:
    """`entries` are in order of commitment. Each must beat the one before it, so a late copy gains nothing."""
    leader = next((entry for entry in entries if entry.is_leader), None)
    holder = leader if leader and beats_baseline(leader) else None
    vacated = _id(leader) if holder is not leader else None
    notes = [f"{vacated} no longer beats the baseline, and vacates"] if vacated else []
    for entry in (entry for entry in entries if not entry.is_leader):
        if shortfall := _shortfall(entry, holder, rules):
            notes.append(f"{entry.submission_id} {shortfall}")
        else:
            gains = " and then ".join(f"{centre(turns):+.1%}" for turns in _differences(entry, holder))
            notes.append(f"{entry.submission_id} beat {name_of(holder)} by {gains}")
            holder = entry
    outcome = f"{name_of(holder)} {'keeps' if holder is leader else 'takes'} the lead" if holder else "nobody leads"
    reason = f"{outcome}: {'; '.join(notes) or 'no challenger was scored in the confirmation'}"
    return Decision(_id(holder), reason, vacated=vacated)


def beats_baseline(entry: Entry) -> bool:
    """By median and by total time, in any of its rounds. So one stall unseats no leader."""
    return any(centre(turns) > 0 and total_speedup(turns) >= 0 for turns in entry.rounds)


def is_clear_loser(turns: Sequence[Turn], rival: Entry | None, rules: Scoring) -> bool:
    """The whole interval of its paired difference lies below zero."""
    return _difference(Entry("", [turns]), rival, rules).high < 0


def name_of(rival: Entry | None) -> str:
    return rival.submission_id if rival else BASELINE


def _shortfall(entry: Entry, rival: Entry | None, rules: Scoring) -> str | None:
    checked = sum(turn.concurrency for turns in entry.rounds for turn in turns)
    if not _clears_margin(entry, rival, rules):
        return f"did not beat {name_of(rival)} by more than {rules.margin:.1%} in both rounds"
    if total_speedup(entry.rounds[-1]) < 0 and total_speedup(pooled(entry.rounds)) < 0:
        return "takes longer than the baseline in total"
    if (low := _difference(entry, rival, rules).low) <= 0:
        return f"is not surely faster than {name_of(rival)}: over both rounds, its interval starts at {low:+.1%}"
    if checked < rules.checked_requests:
        return f"has {checked} checked requests, and a lead needs {rules.checked_requests}"
    return None


def _clears_margin(entry: Entry, rival: Entry | None, rules: Scoring) -> bool:
    is_faster = all(centre(turns) > 0 for turns in entry.rounds)
    return is_faster and all(centre(turns) > rules.margin for turns in _differences(entry, rival))


def _difference(entry: Entry, rival: Entry | None, rules: Scoring) -> Score:
    # The rival's launches vary too.
    launch_sd = rules.launch_sd * sqrt(2) if rival and rules.launch_sd else rules.launch_sd
    return (estimate if rules.widen_to_spread else score)(pooled(_differences(entry, rival)), launch_sd)


def _differences(entry: Entry, rival: Entry | None) -> Sequence[Sequence[Turn]]:
    return (
        [less(own, theirs) for own, theirs in zip(entry.rounds, rival.rounds, strict=True)] if rival else entry.rounds
    )


def _id(entry: Entry | None) -> str | None:
    return entry.submission_id if entry else None
