"""A patch's status, and a campaign's leaderboard and rounds, for people."""

from collections.abc import Iterator, Sequence

from paddock.cli.output import print_table, say, stage_line
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.records import Round
from paddock.domain.contest.status import CampaignStatus, GateReport, PatchStatus, RoundStatus, Verification
from paddock.judge.audit.findings import Behaviour
from paddock.judge.verdict import as_fast, gain_name

NO_AUDIT = "none: its rules were frozen without one, so sampling, caching and chats go unchecked"


def print_leaderboard(rows: Sequence[ContestRow], rule: str = "time_saved") -> None:
    if not rows:
        say("No patch has been submitted yet. Send one with `paddock submit FILE`.")
        return
    cells = [_cells(row, rule) for row in rows]
    print_table(list(cells[0]), [list(each.values()) for each in cells])
    notes = [f"{row.submission_id} is {row.status}: {row.reason}" for row in rows if row.reason]
    notes += [f"{row.submission_id} was stopped early, as a clear loser." for row in rows if row.stopped_early]
    if any(row.covers_launch_variation is False for row in rows):
        notes.append("An interval covers the variation between prompts, and not that between launches.")
    if notes:
        say("", *notes)


def _cells(row: ContestRow, rule: str) -> dict[str, object]:
    return {
        "#": row.rank,
        "id": row.submission_id,
        "patch": row.name,
        "by": row.submitter,
        "status": "leader" if row.leader else row.status,
        gain_name(rule): None if row.score is None else f"{row.score:+.1%}",
        "95% interval": None if row.score is None else _interval(row),
        "p99 ttft": None if row.p99_ttft_ms is None else f"{row.p99_ttft_ms:.0f} ms",
        "p99 itl": None if row.p99_itl_ms is None else f"{row.p99_itl_ms:.0f} ms",
        "tok/s": None if row.throughput is None else f"{row.throughput:.1f}",
        "goodput": None if row.goodput is None else f"{row.goodput:.1f}",
        "round": row.round_id,
    }


def gate_lines(name: str, report: GateReport) -> Iterator[str]:
    yield from (f"{'passed' if check.passed else 'FAILED'}  {check.name}" for check in report.checks)
    yield f"\n{name} passes the gates." if report.ok else f"\n{name} would be rejected: {report.reason}"
    yield f"patch_hash   {report.patch_hash}"
    if report.fingerprint:
        yield f"fingerprint  {report.fingerprint}"


def print_status(status: PatchStatus) -> None:
    passed = sum(stage.state == "passed" for stage in status.stages)
    outcome = f"{status.status}{', and leads' if status.leader else ''}, {passed} of {len(status.stages)} stages passed"
    say(f"{status.id} ({status.name}, by {status.submitter}): {outcome}")
    if status.sent:
        say(f"{status.sent}.")
    if status.reason:
        say(f"Reason: {status.reason}")
    if status.score is not None:
        covers = "prompts and launches" if status.covers_launch_variation else "prompts, not launches"
        gain = f"{gain_name(status.rule).capitalize()}: {status.score:+.1%}"
        say(f"{gain} (95% interval {_interval(status)}, over {covers}), which is {as_fast(status.score, status.rule)}")
    if status.awaits_reveal:
        say(f"It is sealed, and must be revealed by {status.reveal_by:%Y-%m-%d %H:%M} UTC.")
    if status.fetch_error and status.awaits_reveal:
        say(f"Its URL will be tried again. {status.fetch_error}")
    if status.public_at:
        say(f"It is public from {status.public_at:%Y-%m-%d %H:%M} UTC.")
    if status.queue_place or status.seated_in:
        where = (
            f"It has a seat in {status.seated_in}" if status.seated_in else f"Place in the queue: {status.queue_place}"
        )
        say(f"{where}; {status.wait_in_words}")
    for level in status.levels:
        say(
            f"  at {level.title}: {level.speedup:+.1%}, {level.throughput:.1f} tokens/s against "
            f"{level.baseline_throughput:.1f}, goodput {level.goodput:.1f} against {level.baseline_goodput:.1f}"
        )
    if status.prefix_reuse is not None:
        say(f"Prefix reuse: {status.prefix_reuse:.0%} as timed, {status.traffic_prefix_reuse:.0%} in all traffic")
    for warning in status.warnings:
        say(f"Warning: {warning}")
    for round_ in status.rounds:
        say(f"Round {round_.id}: {_outcome(round_)}")
    if status.platform_fault:
        say(f"The platform failed and will try again, which does not count against you: {status.platform_fault}")
    phase = None
    for stage in status.stages:
        if stage.phase != phase:
            say("", phase := stage.phase)
        say(stage_line(stage.stage, stage.state, stage.at, stage.evidence))
    if status.audit:
        say("", "Audit", *(line for behaviour in status.audit for line in _behaviour(behaviour)))
    if status.log_tail:
        say("", "The end of the engine's log:", status.log_tail)
    if status.log:
        say("", f"{'Build' if status.status == 'rejected' else 'Engine'} log: {status.log}")


def print_campaign(campaign: CampaignStatus, rounds: Sequence[RoundStatus]) -> None:
    promoted = campaign.manifest.promoted
    say(
        f"{campaign.name} is {campaign.status}, and {campaign.leader_id or 'nobody'} leads.",
        f"manifest_hash         {campaign.manifest_hash}",
        f"baseline              {campaign.baseline_image}" + (f", with {promoted.submission_id}" if promoted else ""),
        f"next seed commitment  {campaign.next_seed_commitment}",
        f"audit                 {'of each patch, before it first leads' if campaign.manifest.audit else NO_AUDIT}",
    )
    say(f"timed on              {campaign.manifest.summary}")
    if reveal := campaign.manifest.reveal:
        fetched = f", or fetched from {', '.join(reveal.hosts)}" if reveal.hosts else ""
        say(f"sealed entries        are uploaded{fetched}, within {reveal.within_hours:g} hours")
    if publication := campaign.manifest.publication:
        say(f"patches are public    {publication.after_hours:g} hours after their verdict")
    for name, allowed in campaign.manifest.settings.items():
        say(f"entries may set       {name}, which takes {allowed}")
    say("", *campaign.manifest.meaning)
    for round_ in rounds:
        seats = ", ".join(seat.submission_id for seat in round_.seats)
        say("", f"{round_.id}: {_outcome(round_)}", f"  seats       {seats}")
        say(f"  commitment  {round_.seed_commitment}", f"  seed        {round_.seed or 'secret until it closes'}")
    if history := campaign.leader_history:
        say("")
        rows = [[f"{each.at:%Y-%m-%d %H:%M}", each.submission_id or "vacant", each.reason] for each in history]
        print_table(["since (UTC)", "leader", "why"], rows)


def print_verification(result: Verification) -> None:
    rows = [["ok" if each.ok else "FAILED", each.round_id, each.name, each.found] for each in result.findings]
    print_table(["result", "round", "check", "found"], rows)
    say("", f"The evidence {'supports' if result.ok else 'does NOT support'} the record of {result.id}.")


def _behaviour(found: Behaviour) -> Iterator[str]:
    yield f"  {found.outcome.replace('failed', 'FAILED'):13}{found.title}" + (
        f": {found.detail}" if found.detail else ""
    )
    yield from (f"{'':15}{name:11}{text}" for name, text in found.example or ())


def _outcome(round_: Round) -> str:
    return round_.reason or (f"under way, to confirm {round_.confirms}" if round_.confirms else "under way")


def _interval(row: ContestRow) -> str:
    return f"{row.score_low:+.1%} to {row.score_high:+.1%}"
