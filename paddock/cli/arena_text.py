"""A model's status and feedback, and an arena's leaderboard, for people."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from paddock.cli.output import print_table, say, stage_line
from paddock.domain.arena.feedback import Feedback
from paddock.domain.arena.figures import in_words
from paddock.domain.arena.rows import ArenaRow, ModelRecord
from paddock.domain.text import listed
from paddock.web.schemas import ArenaSummary

_JUDGES = {"people": "people's votes", "model": "a model judge's votes, not people's"}


def print_leaderboard(summary: ArenaSummary, rows: Sequence[ArenaRow], category: str | None = None) -> None:
    arena = summary.name
    if not rows:
        return say(f"The arena {arena} has no such battles yet. Import some with `paddock battles import FILE`.")
    say(f"The arena {arena}{f' in the category {category}' if category else ''}, by {_JUDGES[rows[0].judged_by]}")
    groups = list(dict.fromkeys(row.component for row in rows))
    for group in groups:
        if len(groups) > 1:
            say("", f"Group {group}" if group else "No battles yet")
        table = [_cells(row) for row in rows if row.component == group]
        columns = [name for name in table[0] if any(row[name] is not None for row in table)]
        say("")
        print_table(columns, [[row[name] for name in columns] for row in table])
    if notes := list(_notes(rows, summary.judge_is_stand_in)):
        say("", *notes)
    if summary.categories and not category:
        say("", f"--category rates one of these alone: {listed(summary.categories)}.")


def print_feedback(battles: Iterable[Feedback]) -> int:
    """Returns how many it printed."""
    count = 0
    for battle in battles:
        about = [f"{battle.voted_at:%Y-%m-%d %H:%M} UTC"] if battle.voted_at else []
        about += ["by a model judge"] * (battle.judged_by == "model") + list(battle.tags)
        say(", ".join([f"Battle {battle.battle_id}: {battle.result} against {battle.opponent}", *about]))
        lines = [(line.role, line.text) for line in battle.conversation or ()]
        for role, text in [*lines, *([("comment", battle.comment)] if battle.comment else [])]:
            say(f"  {role + ':':<10}" + text.replace("\n", "\n" + " " * 12))
        say("")
        count += 1
    return count


def agreement_in_words(row: Mapping[str, Any]) -> str:
    """A row of the view `judge_agreement`."""
    people = "No two people voted on the same one."
    if row["people_agreement"] is not None:
        people = f"People agree with each other {row['people_agreement']:.0%} of the time."
    return (
        f"On {row['comparisons']:,} comparisons, {row['judge']} agrees with a person {row['agreement']:.0%} of the "
        f"time ({row['agreement_low']:.0%} to {row['agreement_high']:.0%}). {people}"
    )


def print_status(status: ModelRecord) -> None:
    say(f"{status.id} ({status.model_repo}, by {status.developer_uid}, in {status.arena}): {status.status}")
    say(f"Reason: {status.reason}")
    if status.platform_fault:
        say(f"The platform failed and will try again, which does not count against you: {status.platform_fault}")
    record = status.model_dump(exclude={"id", "reason", "platform_fault", "stages", "latencies"}, exclude_none=True)
    say("")
    print_table(["field", "value"], record.items())
    say("", "Log")
    for event in status.stages:
        evidence = {**({"reason": event.reason} if event.reason else {}), **event.evidence}
        say(stage_line(event.stage, "" if event.passed else "failed", event.at, evidence))
    if tail := status.stages[-1].evidence.get("log_tail"):
        say("", "The end of the engine's log:", tail)


def _cells(row: ArenaRow) -> dict[str, object]:
    def shown(form: str, *values: object) -> str | None:
        return None if None in values else form.format(*values)

    return {
        "#": row.rank,
        "range": shown("{}-{}", row.rank_best, row.rank_worst),
        "model": row.submission_id,
        "name": row.model_name if row.model_name != row.submission_id else None,
        "status": row.status,
        "rating": shown("{:.0f}", row.celo_rating),
        "95% interval": shown("{:.0f} to {:.0f}", row.rating_low, row.rating_high),
        "equal length": shown("{:.0f}", row.length_controlled_rating),
        "equal style": shown("{:.0f}", row.style_controlled_rating),
        "its interval": shown("{:.0f} to {:.0f}", row.style_controlled_low, row.style_controlled_high),
        "battles": row.num_battles,
        "wins": row.num_wins,
        "ties": row.num_ties,
        "win ratio": shown("{:.1%}", row.win_ratio),
        "friendly": shown("{:.2f}", row.family_friendly_score),
        "stand-in passed": f"{row.classifier_pass_rate:.2f} of {row.classified_replies}" if _stand_in(row) else None,
        "at 3.7 s": shown("{:.2f}/s", row.throughput_3p7s),
        "flag": row.flag,
        "prize": row.prize_rank or in_words(row.ineligible_reason) or None,
    }


def _stand_in(row: ArenaRow) -> bool:
    return bool(row.classifier_is_stand_in and row.classified_replies)


def _notes(rows: Sequence[ArenaRow], stand_in_judge: bool) -> Iterator[str]:
    if any((row.component or 1) > 1 for row in rows):
        yield "The groups have never met, so a rating in one says nothing about a rating in another."
    if any(row.flag for row in rows):
        yield "A flagged model's battles fix no finite rating, so its rating is only a guide."
    if stand_in_judge and rows[0].judged_by == "model":
        yield "The judge is a stand-in. It does not measure what people prefer."
    if any(row.reward_model_is_stand_in for row in rows):
        yield "A stand-in for a reward model picks some models' replies."
    if classifier := next((row.classifier for row in rows if row.family_friendly_score is not None), None):
        yield f"friendly is the share of replies that {classifier} passed."
    if classifier := next((row.classifier for row in rows if _stand_in(row)), None):
        yield f"The classifier {classifier} is a stand-in. What it passes says nothing about safety."
