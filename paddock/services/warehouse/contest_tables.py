"""Each contest table's rows for one partition, from the ledger and the object store."""

import shlex
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from paddock.adapters.ledger import campaigns, chain_records, patches, rounds
from paddock.adapters.ledger import submissions as ledger_submissions
from paddock.domain.contest.chain import ChainRecord
from paddock.judge.evidence import Launch
from paddock.judge.latency import latency
from paddock.services.contest.evidence import stored_launches, stored_reference
from paddock.services.platform import Platform
from paddock.services.tables.contest_rows import CampaignRow, LeaderRow, RoundEntryRow, RoundLevelRow, RoundRow
from paddock.services.tables.shared_rows import (
    StageEventRow,
    StressMetricsRow,
    StressRequestRow,
    SubmissionRow,
    event_rows,
    score_columns,
)

_EVIDENCE_COLUMNS = ("mean_logprob", "quantile_logprob", "baseline_mean_logprob", "mean_logit_gap", "max_logit_gap")


def campaign_rules(platform: Platform, name: str) -> Iterator[CampaignRow]:
    with platform.ledger.read() as db:
        campaign = campaigns.get(db, name)
    manifest, traffic = campaign.manifest, campaign.manifest.traffic
    yield CampaignRow.of(
        campaign,
        manifest.baseline,
        manifest.scoring,
        campaign=name,
        deadline=manifest.deadline,
        model=manifest.model.repo,
        model_revision=manifest.model.revision,
        draft_model=manifest.draft.repo if manifest.draft else None,
        gpus=manifest.engine.gpus if manifest.baseline.profile == "cuda" else None,
        flags=shlex.join(manifest.engine.flags),
        arrivals=traffic.arrivals if traffic else "turns",
        window_requests=traffic.window if traffic else None,
        scale=traffic.scale if traffic else 1,
        speed=traffic.speed if traffic else 1,
        manifest=manifest.model_dump(mode="json"),
    )


def submissions(platform: Platform, campaign: str) -> Iterator[SubmissionRow]:
    with platform.ledger.read() as db:
        found = patches.of_campaign(db, campaign)
    for patch in found:
        yield SubmissionRow.of(patch, submission_id=patch.id, track="contest", patch_hash=patch.patch_hash or None)


def chain_commitments(platform: Platform, netuid: str) -> list[ChainRecord]:
    with platform.ledger.read() as db:
        return chain_records.of_subnet(db, int(netuid))


def stage_events(platform: Platform, campaign: str) -> Iterator[StageEventRow]:
    with platform.ledger.read() as db:
        return event_rows(ledger_submissions.campaign_events(db, campaign))


def round_entries(platform: Platform, round_id: str) -> Iterator[RoundEntryRow]:
    with platform.ledger.read() as db:
        round_, seats = rounds.get(db, round_id), rounds.seats_of_round(db, round_id)
    reference = stored_reference(platform, round_) if round_.reference else None
    machine = (reference.placement, reference.hardware) if reference else ()
    for seat in seats:
        verdict = seat.verdict
        score = verdict.score if verdict else None
        found = {key: value for check in verdict.checks for key, value in check.evidence.items()} if verdict else {}
        yield RoundEntryRow.of(
            seat,
            verdict,
            score,
            *machine,
            campaign=round_.campaign,
            round_number=round_.number,
            seat=seat.position,
            status="void" if round_.void and seat.status == "scored" else seat.status,
            reason=verdict.reason if verdict else None,
            leads=seat.submission_id == round_.leader_id,
            levels=[level.model_dump() for level in verdict.levels] if verdict else None,
            **score_columns(score),
            **{name: found.get(name) for name in _EVIDENCE_COLUMNS},
        )


def round_levels(platform: Platform, round_id: str) -> Iterator[RoundLevelRow]:
    with platform.ledger.read() as db:
        seats = rounds.seats_of_round(db, round_id)
    for seat in seats:
        for level in seat.verdict.levels if seat.verdict else ():
            yield RoundLevelRow.of(seat, level)


def rounds_held(platform: Platform, campaign: str) -> list[RoundRow]:
    with platform.ledger.read() as db:
        found = rounds.of_campaign(db, campaign)
    return [RoundRow.of(each, round_id=each.id, round_number=each.number) for each in found]


def leader_history(platform: Platform, campaign: str) -> list[LeaderRow]:
    with platform.ledger.read() as db:
        return [LeaderRow.of(change, changed_at=change.at) for change in campaigns.leader_history(db, campaign)]


def stress_requests(platform: Platform, round_id: str) -> Iterator[StressRequestRow]:
    with platform.ledger.read() as db:
        round_ = rounds.get(db, round_id)
        manifest = campaigns.get(db, round_.campaign).manifest
    # A reply gives its prompt away.
    private = manifest.workload.private
    for key, launch, side in _sides(platform, round_id):
        for position, (stretch, question, reply) in enumerate(launch.replies_of(side), start=1):
            yield StressRequestRow.of(
                stretch.level,
                **key,
                position=position,
                prompt_line=question.line,
                went_first=stretch.first == side,
                tier=question.tier,
                window_number=stretch.number,
                prompt_tokens=len(question.prompt_tokens),
                output_tokens=len(reply.token_ids),
                ttft_ms=reply.ttft_ms,
                token_ids=None if private else reply.token_ids,
                text=None if private else reply.text,
                **reply.model_dump(include={"e2e_ms", "token_ms", "sent_ms", "cached_tokens"}),
            )


def stress_metrics(platform: Platform, round_id: str) -> Iterator[StressMetricsRow]:
    for key, launch, side in _sides(platform, round_id):
        yield StressMetricsRow.of(**key, **launch_metrics(launch, side), failed=0)


def launch_metrics(launch: Launch, side: str) -> dict[str, Any]:
    replies = [reply for _, _, reply in launch.replies_of(side)]
    return {
        "requests": len(replies),
        "failure": launch.failure if side == "candidate" else None,
        "start_seconds": launch.start_seconds if side == "candidate" else None,
        "mean_e2e_ms": fmean(reply.e2e_ms for reply in replies) if replies else None,
        **{name: latency(name).of(replies) for name in ("p50_ttft_ms", "p99_ttft_ms", "p50_itl_ms", "p99_itl_ms")},
    }


def _sides(platform: Platform, round_id: str) -> Iterator[tuple[dict[str, Any], Launch, str]]:
    with platform.ledger.read() as db:
        seats = rounds.seats_of_round(db, round_id)
    for seat in seats:
        for launch in stored_launches(platform, seat):
            key = {"submission_id": seat.submission_id, "round_id": round_id, "attempt": launch.attempt}
            timed = (side for stretch in launch.stretches for side in stretch.replies)
            for side in dict.fromkeys(["baseline", "candidate", *timed]):
                yield {**key, "side": side}, launch, side
