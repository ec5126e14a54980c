"""Who leads, and when a seat has had enough launches. The lead changes only when a round and its confirmation agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, sqrt

from paddock.domain.contest.manifest import Scoring
from paddock.judge.verdict import Gain, Score

BASELINE = "the baseline"


@dataclass(frozen=True)
class Entry:
    """A scored seat. `rounds` holds its score in a round, and then that in the confirmation, if there is one.

    `gain` is from the launches of both, in which `checked` of its replies were rated.
    """

    submission_id: str
    rounds: Sequence[Score]
    gain: Gain
    checked: int
    is_leader: bool = False

    @property
    def score(self) -> Score:
        assert self.gain.score
        return self.gain.score


@dataclass(frozen=True)
class Decision:
    """`to_confirm` are the seats of the confirmation that must follow. `vacated` is a leader that gains no more."""

    leader_id: str | None
    reason: str
    to_confirm: tuple[str, ...] = ()
    vacated: str | None = None


def decide_round(entries: Sequence[Entry], rules: Scoring) -> Decision:
    """Nothing changes yet: challengers that clear the margin, or a leader in doubt, go on to a confirmation."""
    leader, rival = _leader(entries), sitting(entries)
    ahead = [entry for entry in entries if not entry.is_leader and _clears_margin(entry, rival, rules)]
    clear = [entry.submission_id for entry in ahead if not _objection(entry, rules)]
    barred = "".join(f"; {e.submission_id} cannot lead: {said}" for e in ahead if (said := _objection(e, rules)))
    leads, margin = [leader.submission_id] if leader else [], f"{name_of(rival)} by more than {rules.margin:.1%}"
    if clear:
        reason = f"{', '.join(clear)} beat {margin}, which is to be confirmed"
    elif rival is not leader:
        reason = f"{name_of(leader)} did not beat the baseline, which is to be confirmed"
    else:
        outcome = f"{name_of(leader)} keeps the lead" if leader else "nobody leads"
        return Decision(_id(leader), outcome + (barred or f": no challenger beat {margin}"))
    return Decision(_id(leader), reason + barred, (*leads, *clear))


def decide_confirmation(entries: Sequence[Entry], rules: Scoring) -> Decision:
    """`entries` are in order of commitment. Each must beat the one before it, so a late copy gains nothing."""
    leader, holder = _leader(entries), sitting(entries)
    vacated = _id(leader) if holder is not leader else None
    notes = [f"{vacated} no longer beats the baseline, and vacates"] if vacated else []
    for entry in (entry for entry in entries if not entry.is_leader):
        if shortfall := _shortfall(entry, holder, rules):
            notes.append(f"{entry.submission_id} {shortfall}")
        else:
            gains = " and then ".join(f"{gain:+.1%}" for gain in _differences(entry, holder))
            notes.append(f"{entry.submission_id} beat {name_of(holder)} by {gains}")
            holder = entry
    outcome = f"{name_of(holder)} {'keeps' if holder is leader else 'takes'} the lead" if holder else "nobody leads"
    reason = f"{outcome}: {'; '.join(notes) or 'no challenger was scored in the confirmation'}"
    return Decision(_id(holder), reason, vacated=vacated)


def doubt_in_round(entry: Entry, earlier: Sequence[Entry], rules: Scoring) -> str | None:
    """Why a seat needs another launch. A round only picks who is confirmed, so its leader's score is taken as exact."""
    score, rival = entry.score, sitting(earlier)
    bar, unclear = rival.score.value if rival else 0, f"it is unclear whether it beats {name_of(rival)}"
    if entry.is_leader:
        return unclear if score.low <= 0 <= score.high else None
    if _is_barred(entry, rules) or _is_hopeless(score.value - bar, score.high - bar, rules):
        return None
    return next(iter(entry.gain.doubts), None) if score.low > bar and score.value > bar + rules.margin else unclear


def doubt_in_confirmation(entry: Entry, earlier: Sequence[Entry], later: Sequence[Entry], rules: Scoring) -> str | None:
    """Why a seat needs another launch: to take or keep the lead, or so that a `later` seat can be told from it."""
    score, holder_id = entry.score, decide_confirmation(earlier, rules).leader_id
    holder = next((each for each in earlier if each.submission_id == holder_id), None)
    if entry.is_leader and not beats_baseline(entry):
        return "it is unclear whether it still beats the baseline" if score.high > 0 else None
    if not entry.is_leader:
        value, _, high = _difference(entry, holder)
        fell_short = _differences(entry, holder)[0] <= rules.margin
        if _is_barred(entry, rules) or fell_short or _is_hopeless(value, high, rules):
            return None
        if doubt := _shortfall(entry, holder, rules):
            return f"it {doubt}"
        if entry.gain.doubts:
            return entry.gain.doubts[0]
    for rival in later:
        ahead = rival.rounds[0].value - entry.rounds[0].value
        # That leaves an equal share of the difference to the rival's own interval.
        if rules.margin < ahead < sqrt(2) * (score.high - score.value):
            return f"its interval is too wide to tell it from {rival.submission_id}, which was {ahead:.1%} ahead"
    return None


def sitting(entries: Sequence[Entry]) -> Entry | None:
    """The leader, if it beats the baseline."""
    return leader if (leader := _leader(entries)) and beats_baseline(leader) else None


def beats_baseline(entry: Entry) -> bool:
    """In any of its rounds, so that one unlucky launch unseats no leader."""
    return any(score.value > 0 for score in entry.rounds)


def name_of(rival: Entry | None) -> str:
    return rival.submission_id if rival else BASELINE


def _shortfall(entry: Entry, rival: Entry | None, rules: Scoring) -> str | None:
    if not _clears_margin(entry, rival, rules):
        return f"did not beat {name_of(rival)} by more than {rules.margin:.1%} in both rounds"
    if objection := _objection(entry, rules):
        return f"cannot lead: {objection}"
    if (low := _difference(entry, rival)[1]) <= 0:
        return f"is not surely faster than {name_of(rival)}: over both rounds, its interval starts at {low:+.1%}"
    if entry.checked < rules.checked_requests:
        return f"has {entry.checked} checked requests, and a lead needs {rules.checked_requests}"
    return None


def _objection(entry: Entry, rules: Scoring) -> str | None:
    return entry.gain.unfounded or (None if rules.allow_losses else next(iter(entry.gain.losses), None))


def _is_barred(entry: Entry, rules: Scoring) -> bool:
    """By an objection that no further launch would lift."""
    return _objection(entry, rules) not in (None, *entry.gain.doubts)


def _is_hopeless(value: float, high: float, rules: Scoring) -> bool:
    """It seems to fall short of the margin, and surely falls short of twice that."""
    return value <= rules.margin and high < 2 * rules.margin


def _clears_margin(entry: Entry, rival: Entry | None, rules: Scoring) -> bool:
    return all(score.value > 0 for score in entry.rounds) and min(_differences(entry, rival)) > rules.margin


def _difference(entry: Entry, rival: Entry | None) -> tuple[float, float, float]:
    """Over all launches, with its interval. The rival's launches vary too."""
    own = entry.score
    theirs = rival.score if rival else own.but(value=0, low=0, high=0)
    value = own.value - theirs.value
    below = hypot(own.value - own.low, theirs.high - theirs.value)
    above = hypot(own.high - own.value, theirs.value - theirs.low)
    return value, value - below, value + above


def _differences(entry: Entry, rival: Entry | None) -> list[float]:
    return [own.value - (rival.rounds[at].value if rival else 0) for at, own in enumerate(entry.rounds)]


def _leader(entries: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in entries if entry.is_leader), None)


def _id(entry: Entry | None) -> str | None:
    return entry.submission_id if entry else None
