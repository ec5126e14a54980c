"""A comparison's rows, from the ledger and the object store."""

from collections.abc import Iterator

from paddock.adapters.ledger import comparisons as ledger_comparisons
from paddock.domain.comparison.record import Comparison
from paddock.domain.comparison.space import as_overrides, in_words
from paddock.domain.contest import first_judge
from paddock.domain.errors import NotFound
from paddock.judge.evidence import Launch, Question
from paddock.services.platform import Platform
from paddock.services.tables.comparison_rows import ComparisonRequestRow, ComparisonRow, TuningTrialRow
from paddock.services.tables.shared_rows import score_columns

_SIDES = {"A": "baseline", "B": "candidate", "A_after": "baseline_after"}


def stored_comparison(platform: Platform, comparison_id: str) -> Comparison:
    with platform.ledger.read() as db:
        if (record := ledger_comparisons.find(db, comparison_id)) is None:
            raise NotFound(f'No comparison is named {comparison_id}. `paddock sql "from comparisons"` lists them.')
    return platform.objects.load(Comparison, record).with_files(str)


def comparisons(platform: Platform, comparison_id: str) -> Iterator[ComparisonRow]:
    found = stored_comparison(platform, comparison_id)
    yield ComparisonRow.of(
        found,
        comparison_id=found.id,
        made_at=found.at,
        **score_columns(found.score),
        side_a=found.a.name,
        side_b=found.b.name,
        commit_a=found.a.commit,
        commit_b=found.b.commit,
        settings_a=found.a.settings,
        settings_b=found.b.settings,
        launches=len(found.launches),
        record=found.model_dump(mode="json"),
    )


def comparison_requests(platform: Platform, comparison_id: str) -> Iterator[ComparisonRequestRow]:
    rules = (found := stored_comparison(platform, comparison_id)).rules
    for number, evidence in enumerate(found.launches, start=1):
        if found.judge == first_judge.VERSION:
            old, asked = platform.objects.load(first_judge.Launch, evidence.launch), evidence.lines
            launch = first_judge.upgraded(old.but(start=0), [Question(line=line) for line in asked], rules)
        else:
            launch = platform.objects.load(Launch, evidence.launch)
        for side, role in _SIDES.items():
            for position, (stretch, question, reply) in enumerate(launch.replies_of(role), start=1):
                yield ComparisonRequestRow.of(
                    stretch.level,
                    comparison_id=found.id,
                    launch=number,
                    side=side,
                    position=position,
                    window_number=stretch.number,
                    prompt_line=question.line,
                    prompt_tokens=reply.usage[0] if reply.usage else None,
                    output_tokens=len(reply.token_ms),
                    ttft_ms=reply.ttft_ms,
                    text=None if rules.workload.private else reply.text,
                    **reply.model_dump(include={"e2e_ms", "token_ms", "sent_ms", "cached_tokens"}),
                )


def tuning_trials(platform: Platform, comparison_id: str) -> Iterator[TuningTrialRow]:
    tuning = stored_comparison(platform, comparison_id).tuning
    for number, trial in enumerate(tuning.trials if tuning else (), start=1):
        yield TuningTrialRow.of(
            trial,
            comparison_id=comparison_id,
            trial=number,
            changes=in_words(trial.changes),
            settings=str(as_overrides(trial.choices)),
            **score_columns(trial.score),
        )
