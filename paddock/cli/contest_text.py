"""A patch's status and a campaign's leaderboard, for people."""

from collections.abc import Sequence

from domain.contest.leaderboard import ContestRow
from paddock.cli.evidence_text import stage_line
from paddock.cli.output import print_table, say
from services.contest.gates import GateReport
from services.contest.standings import PatchStatus


def print_leaderboard(rows: Sequence[ContestRow]) -> None:
    if not rows:
        say("No patch has been submitted yet. Send one with `paddock submit FILE`.")
        return
    print_table(
        ["#", "id", "patch", "by", "status", "speed-up", "95% interval", "p99 ttft", "p99 itl", "round"],
        [
            [
                *(row.rank, row.submission_id, row.name, row.submitter, "leader" if row.leader else row.status),
                None if row.score is None else f"{row.score:+.1%}",
                None if row.score is None else _interval(row),
                *(None if ms is None else f"{ms:.0f} ms" for ms in (row.p99_ttft_ms, row.p99_itl_ms)),
                row.round_id,
            ]
            for row in rows
        ],
    )
    notes = [f"{row.submission_id} is {row.status}: {row.reason}" for row in rows if row.reason]
    if any(row.covers_launch_variation is False for row in rows):
        notes.append("An interval covers the variation between prompts, and not that between launches.")
    if notes:
        say("", *notes)


def print_report(name: str, report: GateReport) -> None:
    say(*(f"{'passed' if check.passed else 'FAILED'}  {check.name}" for check in report.checks))
    say("", f"{name} passes the gates." if report.ok else f"{name} would be rejected: {report.reason}")
    say(f"patch_hash   {report.patch_hash}", *([f"fingerprint  {report.fingerprint}"] if report.fingerprint else []))


def print_status(status: PatchStatus) -> None:
    passed = sum(stage.state == "passed" for stage in status.stages)
    outcome = f"{status.status}{', and leads' if status.leader else ''}, {passed} of {len(status.stages)} stages passed"
    say(f"{status.id} ({status.name}, by {status.submitter}): {outcome}")
    if status.reason:
        say(f"Reason: {status.reason}")
    if status.score is not None:
        covers = "prompts and launches" if status.covers_launch_variation else "prompts, not launches"
        say(f"Speed-up: {status.score:+.1%} (95% interval {_interval(status)}, over {covers})")
    if status.platform_fault:
        say(f"The platform failed and will try again, which does not count against you: {status.platform_fault}")
    phase = None
    for stage in status.stages:
        if stage.phase != phase:
            say("", phase := stage.phase)
        say(stage_line(stage.stage, stage.state, stage.at, stage.evidence))
    if status.log_tail:
        say("", "The end of the engine's log:", status.log_tail)
    if status.log:
        say("", f"Engine log: {status.log}")


def _interval(row: ContestRow) -> str:
    return f"{row.score_low:+.1%} to {row.score_high:+.1%}"
