"""A comparison's rows, from the ledger and the object store."""

from collections.abc import Iterator

from paddock.adapters.ledger import comparisons as ledger_comparisons
from paddock.domain.comparison.record import Comparison
from paddock.domain.contest.measurements import Launch
from paddock.domain.contest.score import sent_together
from paddock.domain.errors import NotFound
from paddock.services.platform import Platform
from paddock.services.tables.comparison_rows import ComparisonRequestRow, ComparisonRow

_SIDES = {"A": "baseline", "B": "candidate", "A_after": "baseline_after"}


def stored_comparison(platform: Platform, comparison_id: str) -> Comparison:
    with platform.ledger.read() as db:
        if (record := ledger_comparisons.find(db, comparison_id)) is None:
            raise NotFound(f'No comparison is named {comparison_id}. `paddock sql "from comparisons"` lists them.')
    return platform.objects.load(Comparison, record)


def comparisons(platform: Platform, comparison_id: str) -> Iterator[ComparisonRow]:
    score = (found := stored_comparison(platform, comparison_id)).score
    yield ComparisonRow(
        comparison_id=found.id,
        made_at=found.at,
        **found.model_dump(include={"kind", "verdict", "reason", "rough", "margin", "model", "seconds"}),
        score=score.value if score else None,
        score_low=score.low if score else None,
        score_high=score.high if score else None,
        side_a=found.a.name,
        side_b=found.b.name,
        settings_a=found.a.settings,
        settings_b=found.b.settings,
        launches=len(found.launches),
        record=found.model_dump(mode="json"),
    )


def comparison_requests(platform: Platform, comparison_id: str) -> Iterator[ComparisonRequestRow]:
    rules = (found := stored_comparison(platform, comparison_id)).rules
    for number, evidence in enumerate(found.launches, start=1):
        pairs = platform.objects.load(Launch, evidence.launch).pairs
        windows = [n for n, (_, together) in enumerate(sent_together(pairs), start=1) for _ in together]
        for position, (pair, line, window) in enumerate(zip(pairs, evidence.lines, windows, strict=True), start=1):
            load = rules.describe_load(pair.concurrency if pair.window is None else rules.level_of(pair.window).load)
            for side, reply in ((side, getattr(pair, name)) for side, name in _SIDES.items() if getattr(pair, name)):
                yield ComparisonRequestRow(
                    comparison_id=found.id,
                    launch=number,
                    side=side,
                    position=position,
                    window_number=window,
                    prompt_line=line,
                    **load,
                    prompt_tokens=reply.usage[0] if reply.usage else None,
                    output_tokens=len(reply.token_ms),
                    ttft_ms=reply.ttft_ms,
                    text=None if rules.workload.private else reply.text,
                    **reply.model_dump(include={"e2e_ms", "token_ms", "sent_ms", "cached_tokens"}),
                )
