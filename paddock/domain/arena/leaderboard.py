"""An arena's standings."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from paddock.domain.arena import figures, naming
from paddock.domain.arena.board import Board
from paddock.domain.arena.ratings import Rating
from paddock.domain.arena.records import Entrant, Model
from paddock.domain.arena.rows import ArenaRow
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.frozen import Frozen

_RATING_STEP, _WIN_RATIO_STEP = 10, 0.02


class Standing(Frozen):
    judged_by: str
    celo_rating: float
    win_ratio: float
    ineligible_reason: str | None

    @classmethod
    def of(cls, row: ArenaRow) -> "Standing":
        return cls(**row.model_dump(include={*cls.model_fields}))

    def really_differs(self, other: "Standing | None") -> bool:
        return (
            other is None
            or (self.judged_by, self.ineligible_reason) != (other.judged_by, other.ineligible_reason)
            or abs(self.celo_rating - other.celo_rating) >= _RATING_STEP
            or abs(self.win_ratio - other.win_ratio) >= _WIN_RATIO_STEP
        )


class Place(NamedTuple):
    """The part of a leaderboard's row that depends on other rows. A whole row is made only if it is shown."""

    judged_by: str
    name: str
    rating: Rating | None
    ineligible_reason: str | None
    prize_rank: int | None = None
    rated_at: datetime | None = None


def leaderboard(settings: ArenaSettings, boards: Sequence[Board], models: Sequence[Model]) -> list[ArenaRow]:
    entrants = {m.id: Entrant(m.status, m.spec.generation_params.max_output_tokens, m.spec.url) for m in models}
    return rows_at(settings, places(settings, boards, entrants), models)


def places(settings: ArenaSettings, boards: Sequence[Board], entrants: Mapping[str, Entrant]) -> list[Place]:
    """Every place by people's votes, then by the model judge's. Models that have not battled yet come last."""
    boards = sorted((board for board in boards if board.rows), key=lambda board: board.judged_by != "people")
    ranked = [place for board in boards for place in _ranked(settings, board, entrants)]
    rated, judged_by = {place.name for place in ranked}, boards[0].judged_by if boards else "people"
    unrated = (name for name in entrants if name not in rated)
    return ranked + [Place(judged_by, name, None, _ineligible(settings, entrants[name], 0)) for name in unrated]


def rows_at(settings: ArenaSettings, shown: Sequence[Place], models: Sequence[Model]) -> list[ArenaRow]:
    records = {model.id: public_record(model, settings) for model in models}
    return [_row(settings, place, records.get(place.name, {})) for place in shown]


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
    if spec.url:
        record |= {"submission_type": "hosted", "max_input_tokens": None, "reward_model": None}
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


def _ranked(settings: ArenaSettings, board: Board, entrants: Mapping[str, Entrant]) -> Iterator[Place]:
    eligible, rank, prize_rank = 0, None, None
    for rating in board.rows:
        reason = _ineligible(settings, entrants.get(rating.name), rating.num_battles)
        if counts := rating.component == 1 and not reason:
            eligible += 1
            rank, prize_rank = rating.rank, prize_rank if rating.rank == rank else eligible
        yield Place(board.judged_by, rating.name, rating, reason, prize_rank if counts else None, board.rated_at)


def _row(settings: ArenaSettings, place: Place, record: Mapping[str, Any]) -> ArenaRow:
    rated: dict[str, Any] = dict(vars(place.rating)) if place.rating else {"name": place.name, "num_battles": 0}
    key = {"arena": settings.name, "judged_by": place.judged_by, "submission_id": rated.pop("name")}
    own = {"ineligible_reason": place.ineligible_reason, "prize_rank": place.prize_rank, "rated_at": place.rated_at}
    return ArenaRow(**{**key, **rated, **record, **own})


def _ineligible(settings: ArenaSettings, entrant: Entrant | None, battles: int) -> str | None:
    if entrant is None:
        return "imported"
    if entrant.status == "cancelled" or entrant.url:
        return "withdrawn" if entrant.status == "cancelled" else "hosted"
    return figures.ineligible_reason(entrant.max_output_tokens, battles, settings.eligibility)
