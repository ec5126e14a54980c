"""An arena's leaderboard, and the form for a model."""

import io
import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from paddock.cli.arena_text import agreement_in_words
from paddock.cli.output import print_csv
from paddock.domain.arena.rows import ArenaRow
from paddock.domain.arena.submission import Formatter, GenerationParams, ModelSubmission
from paddock.domain.errors import PaddockError, Refused
from paddock.domain.settings_file import validate
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.battles import rivals_in
from paddock.services.arena.progress import get_model
from paddock.services.arena.standings import categories
from paddock.services.warehouse.arena_pages import Selection, judge_agreement, published_board
from paddock.web.api.arena import submit_model
from paddock.web.pages.charts import Axis, Chart, Point
from paddock.web.pages.rendering import go_to, page
from paddock.web.portal import Anyone, Offset, Paging, Submitter, Visit

PLAIN = ("model_repo", "model_name", "revision", "quantization", "reward_model")
NUMBERS = tuple(name for name in GenerationParams.model_fields if name != "stopping_words")
TEMPLATES = tuple(name for name in Formatter.model_fields if name.endswith("_template"))
router = APIRouter()


def fields_of(spec: ModelSubmission) -> dict[str, str]:
    own = not spec.formatter.uses_chat_template
    # Naming one template gives the others their plain forms, as a start for someone who writes their own.
    templates = spec.formatter if own else Formatter(response_template="{bot_name}:")
    return {
        **{name: getattr(spec, name) or "" for name in PLAIN},
        **{name: str(getattr(spec.generation_params, name)) for name in NUMBERS},
        **{name: getattr(templates, name) for name in TEMPLATES},
        "stopping_words": json.dumps(spec.generation_params.stopping_words, ensure_ascii=False),
        "own_templates": "on" * own,
        "truncate_by_message": "on" * spec.formatter.truncate_by_message,
    }


def spec_of(fields: Mapping[str, str]) -> ModelSubmission:
    """The submission in a form's fields. A field that is left empty takes its default."""

    def filled(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := fields.get(name, "").strip())}

    try:
        words = json.loads(fields.get("stopping_words", "").strip() or "[]")
    except (ValueError, RecursionError):
        raise Refused('Write a list in JSON, such as ["\\n", "You:"].', field="stopping_words") from None
    # A browser sends each new line as CRLF.
    templates = {name: fields.get(name, "").replace("\r\n", "\n") for name in TEMPLATES if fields.get("own_templates")}
    values = {
        **filled(PLAIN),
        "generation_params": {**filled(NUMBERS), "stopping_words": words},
        "formatter": {**templates, "truncate_by_message": bool(fields.get("truncate_by_message"))},
    }
    return validate(ModelSubmission, values, "The form")


async def _selection(request: Request) -> Selection:
    """The leaderboard's filters from the query, without the empty fields that a form sends."""
    given = {name: value for name, value in request.query_params.items() if value and name in Selection.model_fields}
    return validate(Selection, given, "The query")


async def _fields(request: Request) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


Wanted = Annotated[Selection, Depends(_selection)]


@router.get("/arenas/{arena}")
def leaderboard(visit: Anyone, arena: str, wanted: Wanted, offset: Offset = 0) -> Response:
    published = published_board(visit.platform, arena, wanted, offset, Paging().limit)
    board = published.page
    by_model = any(row.judged_by == "model" for row in board.items)
    # Ratings of groups that never met are not on one scale.
    rated = [row for row in board.items if row.component == 1]
    points = [
        Point(row.latencies[0]["latency_mean"], row.celo_rating, row.readable_name, (row.rating_low, row.rating_high))
        for row in rated
        if row.latencies and row.celo_rating is not None and row.rating_low is not None and row.rating_high is not None
    ]
    return page(
        visit,
        "arena",
        arena=get_arena(visit.platform, arena),
        wanted=wanted,
        board=board,
        published=published,
        can_battle=len(rivals_in(visit.platform, arena)) > 1,
        categories=[(each, each) for each in sorted(categories(visit.platform, arena))],
        agreement=map(agreement_in_words, judge_agreement(visit.platform, arena) if by_model else ()),
        axis=Axis.over(end for row in rated for end in (row.rating_low, row.rating_high)),
        frontier=Chart(
            "Quality against latency",
            "mean seconds, at the lightest load",
            "rating",
            points,
            joined=False,
            from_zero=False,
        ),
    )


@router.get("/arenas/{arena}/leaderboard.csv")
def download(visit: Anyone, arena: str, wanted: Wanted) -> Response:
    visit.count_heavy()
    rows = published_board(visit.platform, arena, wanted, 0, 10**9).page.items
    print_csv(list(ArenaRow.model_fields), ([*dict(row).values()] for row in rows), text := io.StringIO())
    saved_as = {"Content-Disposition": f'attachment; filename="{arena}.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=saved_as)


@router.get("/arenas/{arena}/submit")
def form(visit: Submitter, arena: str, like: str | None = None) -> Response:
    if like:
        return _form(visit, arena, fields_of(get_model(visit.platform, like).spec))
    eligible = GenerationParams(
        max_output_tokens=get_arena(visit.platform, arena).settings.eligibility.max_output_tokens
    )
    blank = ModelSubmission(model_repo="a/b", generation_params=eligible).but(model_repo="")
    return _form(visit, arena, fields_of(blank))


@router.post("/arenas/{arena}/submit")
def submit(visit: Submitter, arena: str, fields: Annotated[dict[str, str], Depends(_fields)]) -> Response:
    try:
        return go_to(f"/submissions/{submit_model(visit, arena, spec_of(fields)).id}")
    except PaddockError as error:
        return _form(visit, arena, fields, error)


def _form(visit: Visit, arena: str, typed: dict[str, str], error: Exception | None = None) -> Response:
    names = {"numbers": NUMBERS, "templates": TEMPLATES}
    return page(visit, "model_form", error, arena=get_arena(visit.platform, arena), typed=typed, **names)
