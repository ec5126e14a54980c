"""An arena's standings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from domain.arena import figures, naming
from domain.arena.board import Board
from domain.arena.records import Model
from domain.arena.rows import ArenaRow
from domain.arena.settings import ArenaSettings
from domain.frozen import Frozen

_RATING_STEP, _WIN_RATIO_STEP = 10, 0.02


class Standing(Frozen):
    judged_by: str
    celo_rating: float
    win_ratio: float
    ineligible_reason: str | None

    def really_differs(self, other: "Standing") -> bool:
        return (
            (self.judged_by, self.ineligible_reason) != (other.judged_by, other.ineligible_reason)
            or abs(self.celo_rating - other.celo_rating) >= _RATING_STEP
            or abs(self.win_ratio - other.win_ratio) >= _WIN_RATIO_STEP
        )


def leaderboard(settings: ArenaSettings, boards: Sequence[Board], models: Sequence[Model]) -> list[ArenaRow]:
    """People's board, then the model judge's. Models that have not battled yet come last."""
    records = {model.id: public_record(model, settings) for model in models}
    boards = sorted((board for board in boards if board.rows), key=lambda board: board.judged_by != "people")
    rows = [row for board in boards for row in _ranked(settings, board, records)]
    rated, judged_by = {row.submission_id for row in rows}, boards[0].judged_by if boards else "people"
    for name in (name for name in records if name not in rated):
        rows.append(ArenaRow(**_row(settings, judged_by, name, {"num_battles": 0}, records[name])))
    return rows


def first_rows(rows: Sequence[ArenaRow]) -> dict[str, ArenaRow]:
    """Each competitor's standing: by people's votes where it has any."""
    return {row.submission_id: row for row in reversed(rows)}


def public_record(model: Model, settings: ArenaSettings) -> dict[str, Any]:
    spec, facts, weights = model.spec, model.facts, model.facts.weights
    share = facts.passed / facts.classified if facts.classified else None
    record = {
        **spec.model_dump(mode="json", include={"model_repo", "reward_model", "generation_params", "formatter"}),
        **spec.generation_params.model_dump(include={"best_of", "max_input_tokens", "max_output_tokens"}),
        **facts.model_dump(mode="json", include={"latencies", "gpu_counts"}),
        "status": model.status,
        "developer_uid": model.submitter,
        "is_internal_developer": model.submitter in settings.internal_developers,
        "model_name": model.name,
        "display_name": model.name,
        "service_name": naming.service_name(model.id),
        "timestamp": model.committed_at.replace(microsecond=0),
        "us_pacific_date": model.committed_at.astimezone(ZoneInfo("America/Los_Angeles")).date().isoformat(),
        "ranking_group": "single",
        "model_group": naming.model_group(spec.model_repo),
        "language_model": facts.writer.repo if facts.writer else None,
        "reward_model_is_stand_in": facts.picker_is_stand_in if facts.picker else None,
        "throughput_3p7s": figures.throughput_3p7s(facts.latencies) if facts.latencies else None,
        "classifier": settings.classifier.repo,
        "classifier_is_stand_in": settings.classifier.is_stand_in,
        "classified_replies": facts.classified,
        "classifier_pass_rate": share,
    }
    if weights:
        record |= {
            "submission_type": "basic" if weights.kind == "generate" else "reward",
            "revision": weights.revision,
            "quantization": weights.quantization,
            "model_architecture": weights.architecture,
            "model_num_parameters": weights.num_parameters,
            "model_size": naming.model_size(weights.num_parameters),
        }
    if share is not None and facts.classified >= settings.classifier.replies and not settings.classifier.is_stand_in:
        error = figures.standard_error(share, facts.classified)
        record |= {"family_friendly_score": share, "family_friendly_standard_error": error}
    return record


def _ranked(settings: ArenaSettings, board: Board, records: Mapping[str, Mapping[str, Any]]) -> Iterator[ArenaRow]:
    eligible, rank, prize_rank = 0, None, None
    for rating in board.rows:
        rated = {name: value for name, value in vars(rating).items() if name != "name"}
        row = _row(settings, board.judged_by, rating.name, rated, records.get(rating.name, {}))
        if row["ineligible_reason"] is None and rating.component == 1:
            eligible += 1
            rank, prize_rank = rating.rank, prize_rank if rating.rank == rank else eligible
            row["prize_rank"] = prize_rank
        yield ArenaRow(**row)


def _row(
    settings: ArenaSettings, judged_by: str, name: str, rated: Mapping[str, Any], record: Mapping[str, Any]
) -> dict[str, Any]:
    reason = figures.ineligible_reason(
        record.get("max_output_tokens"),
        rated["num_battles"],
        required_output_tokens=settings.eligibility.max_output_tokens,
        min_battles=settings.eligibility.min_battles,
    )
    key = {"arena": settings.name, "judged_by": judged_by, "submission_id": name}
    return {**key, **rated, **record, "ineligible_reason": reason}
