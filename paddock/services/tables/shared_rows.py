"""The rows of the tables that both tracks fill. Each docstring and description becomes a comment in the catalog."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from paddock.domain.events import StageEvent
from paddock.domain.frozen import Frozen
from paddock.judge.verdict import Score


class Row(Frozen):
    @classmethod
    def of(cls, *records: BaseModel | None, **given: object) -> Self:
        """A column that is not given takes the field of its name from the last record that has one, or is null."""
        fields = {name: value for record in filter(None, records) for name, value in vars(record).items()}
        return cls.model_validate({name: fields.get(name) for name in cls.model_fields} | given)


class SubmissionRow(Row):
    """One row for each submission."""

    submission_id: str = Field(description="The key that all tables join on.")
    track: str = Field(description="contest for a patch, arena for a model.")
    campaign: str | None = Field(description="A patch's campaign.")
    arena: str | None = Field(description="A model's arena.")
    submitter: str = Field(description="Who sent it.")
    name: str = Field(description="A patch's file name, or a model's name.")
    status: str = Field(
        description="pending or cancelled; scored, rejected or disqualified; deployed, inactive, torndown or failed."
    )
    stage: str = Field(description="The last stage that it passed.")
    reason: str | None = Field(description="Why it has that status.")
    committed_at: datetime = Field(description="When it was received, in UTC.")
    settled_at: datetime | None = Field(description="When it stopped being pending, in UTC.")
    patch_hash: str | None = Field(description="SHA-256 of the bytes received.")
    fingerprint: str | None = Field(description="Hash of the patched files' syntax trees, once it passed the gates.")
    image_digest: str | None = Field(description="Its engine image.")
    hotkey: str | None = Field(description="The SS58 address that signed a patch.")
    commit_block: int | None = Field(description="The chain's block of that commitment.")
    payment_block: int | None = Field(description="The block of the payment of its fee.")
    payment_tx: str | None = Field(description="That payment's transaction, or BLOCK-INDEX.")
    payment_index: int | None = Field(description="That payment's index within its block.")
    sealed_hash: str | None = Field(description="The hash that a sealed entry committed.")
    reveal_by: datetime | None = Field(description="When its time to reveal ends, in UTC.")
    copy_of: str | None = Field(description="The earlier, sealed entry that it proved to be a copy of.")


class StageEventRow(Row):
    """One row each time a submission passes or fails a stage."""

    submission_id: str = Field(description="Joins to submissions.")
    sequence: int = Field(description="Counts a submission's events from 1.")
    stage: str = Field(description="One of a patch's twelve stages, or a model's step or new status.")
    passed: bool = Field(description="False where the submission failed this stage.")
    occurred_at: datetime = Field(description="When, in UTC.")
    round_id: str | None = Field(description="The round, for round_assigned and scored.")
    reason: str | None = Field(description="Why it did not pass, or why a model's status changed.")
    evidence: str = Field(description="What the stage found, as JSON.")


class _Measured(Row):
    submission_id: str = Field(description="Joins to submissions.")
    round_id: str | None = Field(description="A patch's round.")
    attempt: int = Field(description="Counts a seat's launches, or a model's stress checks, from 1.")
    side: str = Field(description="candidate, or for a patch baseline. Version 1 of the judge has baseline_after.")


class StressRequestRow(_Measured):
    """One row for each timed request. A model's reply is picked whole, so it has no times for tokens."""

    position: int = Field(description="The request's place in its launch or check, from 1.")
    prompt_line: int | None = Field(description="The prompt's line in the workload.")
    went_first: bool | None = Field(description="Whether this side went first in its stretch.")
    concurrency: int | None = Field(
        description="How many clients sent its stretch. Null where requests arrive by the clock."
    )
    rate: float | None = Field(description="Requests a second, where they arrive at a rate.")
    tier: int | None = Field(description="The most prompt tokens of its tier, before scale.")
    window_number: int | None = Field(description="A patch's stretch in its launch, from 1.")
    sent_ms: float | None = Field(description="When it was due, from the start of that stretch.")
    prompt_tokens: int = Field(description="Length of the prompt, with its chat template and the reply's opening.")
    cached_tokens: int | None = Field(description="Those from the prefix cache, as the engine claims.")
    output_tokens: int = Field(description="Length of the reply.")
    ttft_ms: float | None = Field(description="Time to first token.")
    e2e_ms: float = Field(description="Time to the end of the reply.")
    token_ids: list[int] | None = Field(description="The reply's tokens, unless the pool is private.")
    token_ms: list[float] | None = Field(description="When each token arrived, from when the request was sent.")
    text: str | None = Field(description="The reply, unless the pool is private.")
    error: str | None = Field(description="How a request to a model failed, if it did.")


class StressMetricsRow(_Measured):
    """One row for each side of a patch's launch, and for each of a model's stress checks."""

    requests: int = Field(description="Requests that were timed.")
    failed: int = Field(description="Those that failed, and count at their elapsed time.")
    failure: str | None = Field(description="How the candidate crashed or hung, or a model's first error.")
    start_seconds: float | None = Field(
        description="From the candidate's start to its first completion, with any wait for its seat."
    )
    mean_e2e_ms: float | None = Field(description="Mean time to the end of a reply.")
    e2e_percentiles_s: dict[str, Any] | None = Field(description="A model's seconds, by percentile.")
    p50_ttft_ms: float | None = Field(description="Median time to first token.")
    p99_ttft_ms: float | None = Field(description="p99 time to first token.")
    p50_itl_ms: float | None = Field(description="Median inter-token latency.")
    p99_itl_ms: float | None = Field(description="p99 inter-token latency.")


def event_rows(events: Iterable[StageEvent]) -> Iterator[StageEventRow]:
    seen: Counter[str] = Counter()
    for event in events:
        seen[event.submission_id] += 1
        evidence = json.dumps(event.evidence)
        yield StageEventRow.of(event, sequence=seen[event.submission_id], occurred_at=event.at, evidence=evidence)


def score_columns(score: Score | None) -> dict[str, float]:
    return {"score": score.value, "score_low": score.low, "score_high": score.high} if score else {}
