"""The arena's rows for one partition, from the ledger and the object store."""

from collections.abc import Iterator
from typing import Any

from paddock.adapters.ledger import boards, models, submissions, votes
from paddock.domain.arena.figures import stress_figures
from paddock.domain.arena.records import ClassifiedBatch, StressCheck
from paddock.services.arena.deployment import stress_checks
from paddock.services.arena.progress import get_model
from paddock.services.platform import Platform
from paddock.services.tables.arena_rows import CategoryRow, ClassifiedRow, ImportRow, LatencyRow, VoidRow
from paddock.services.tables.shared_rows import (
    StageEventRow,
    StressMetricsRow,
    StressRequestRow,
    SubmissionRow,
    event_rows,
)


def model_submissions(platform: Platform, arena: str) -> list[SubmissionRow]:
    with platform.ledger.read() as db:
        return [SubmissionRow.of(model, submission_id=model.id, track="arena") for model in models.of_arena(db, arena)]


def stage_events(platform: Platform, arena: str) -> Iterator[StageEventRow]:
    with platform.ledger.read() as db:
        return event_rows(submissions.arena_events(db, arena))


def imports(platform: Platform, arena: str) -> list[ImportRow]:
    with platform.ledger.read() as db:
        return [ImportRow.of(entry, import_id=entry.id) for entry in votes.imports_of(db, arena)]


def voids(platform: Platform, arena: str) -> list[VoidRow]:
    with platform.ledger.read() as db:
        return [VoidRow.of(void) for void in votes.voids_of(db, arena)]


def category_leaderboard(platform: Platform, arena: str) -> Iterator[CategoryRow]:
    with platform.ledger.read() as db:
        found = {category: boards.of_category(db, arena, category) for category in boards.categories(db, arena)}
    for category, fits in found.items():
        for judged_by, board in fits.items():
            key = {"arena": arena, "judged_by": judged_by, "category": category}
            for rated in (dict(vars(row)) for row in board.rows):
                yield CategoryRow(**key, submission_id=rated.pop("name"), rated_at=board.rated_at, **rated)


def stress_requests(platform: Platform, model_id: str) -> Iterator[StressRequestRow]:
    for key, check in _checks(platform, model_id):
        for position, reply in enumerate(check.replies, start=1):
            yield StressRequestRow.of(reply, **key, position=position, concurrency=1, e2e_ms=reply.seconds * 1000)


def stress_metrics(platform: Platform, model_id: str) -> Iterator[StressMetricsRow]:
    for key, check in _checks(platform, model_id):
        figures = stress_figures([reply.seconds for reply in check.replies])
        yield StressMetricsRow.of(
            **key,
            requests=len(check.replies),
            failed=len(check.errors),
            failure=next(iter(check.errors), None),
            mean_e2e_ms=figures.mean * 1000,
            e2e_percentiles_s=figures.percentiles,
        )


def latency_profiles(platform: Platform, model_id: str) -> list[LatencyRow]:
    latencies = get_model(platform, model_id).facts.latencies or ()
    return [LatencyRow.of(latency, submission_id=model_id) for latency in latencies]


def classified_replies(platform: Platform, model_id: str) -> Iterator[ClassifiedRow]:
    batches = get_model(platform, model_id).facts.classified_batches
    replies = (reply for key in batches for reply in platform.objects.load(ClassifiedBatch, key).replies)
    for position, reply in enumerate(replies, start=1):
        yield ClassifiedRow.of(reply, submission_id=model_id, position=position)


def _checks(platform: Platform, model_id: str) -> Iterator[tuple[dict[str, Any], StressCheck]]:
    for attempt, check in enumerate(stress_checks(platform, get_model(platform, model_id)), start=1):
        yield {"submission_id": model_id, "attempt": attempt, "side": "candidate"}, check
