"""The rows of the tables of comparisons. Each docstring and description becomes a comment in the catalog."""

from datetime import datetime
from typing import Any

from pydantic import Field

from paddock.services.tables.shared_rows import Row


class ComparisonRow(Row):
    """One row for each run of paddock compare and paddock tune, and of paddock try that got as far as an engine."""

    comparison_id: str = Field(description="Its name, as paddock report takes it.")
    kind: str = Field(description="compare, tune or try.")
    made_at: datetime = Field(description="When it ended, in UTC.")
    verdict: str = Field(description="faster, slower, same, unclear or wrong, of B against A.")
    reason: str = Field(description="That verdict in a sentence.")
    as_logged: int | None = Field(description="How many of its timed requests were sent as logged.")
    sent: str | None = Field(description="That in a sentence, with what was changed in the rest.")
    rough: bool = Field(description="Whether it was made with --quick.")
    score: float | None = Field(description="The share of A's time that B saves, or its gain in goodput.")
    score_low: float | None = Field(description="Lower end of the score's 95% interval.")
    score_high: float | None = Field(description="Upper end of the score's 95% interval.")
    margin: float = Field(description="The difference that counts as none.")
    side_a: str = Field(description="A release, a checkout, a patch or a URL, as it was given.")
    side_b: str = Field(description="The same, of B.")
    label: str | None = Field(description="What --label gave, such as nightly.")
    commit_a: str | None = Field(description="The commit of A's checkout, or the one that it was named by.")
    commit_b: str | None = Field(description="The same, of B.")
    settings_a: str = Field(description="A's variables and flags, as a shell would take them.")
    settings_b: str = Field(description="The same, of B.")
    model: str = Field(description="The model that both served.")
    launches: int = Field(description="The launches of B.")
    seconds: float | None = Field(description="How long it took, without builds and downloads.")
    record: dict[str, Any] = Field(description="All that --json prints.")


class ComparisonRequestRow(Row):
    """One row for each timed request of a comparison."""

    comparison_id: str = Field(description="Joins to comparisons.")
    launch: int = Field(description="Counts its launches from 1.")
    side: str = Field(description="A or B. Version 1 of the judge also has A_after.")
    position: int = Field(description="The request's place in its launch, from 1. Both sides were sent the same.")
    window_number: int = Field(description="Its stretch in that launch, from 1.")
    prompt_line: int | None = Field(description="The prompt's line in the workload.")
    concurrency: int | None = Field(description="The number of clients. Null where requests arrive by the clock.")
    rate: float | None = Field(description="Requests a second, where they arrive at a rate.")
    sent_ms: float = Field(description="When it was due, from the start of its stretch.")
    prompt_tokens: int | None = Field(description="Length of the prompt, as the engine claims.")
    cached_tokens: int | None = Field(description="Those from the prefix cache, as the engine claims.")
    output_tokens: int = Field(description="Length of the reply.")
    ttft_ms: float = Field(description="Time to first token.")
    e2e_ms: float = Field(description="Time to the end of the reply.")
    token_ms: list[float] = Field(description="When each token arrived, from when the request was sent.")
    text: str | None = Field(description="The reply, unless the pool is private.")


class TuningTrialRow(Row):
    """One row for each set of settings that paddock tune tried."""

    comparison_id: str = Field(description="Joins to comparisons, whose row is the winner's proof.")
    trial: int = Field(description="Counts from 1.")
    changes: str = Field(description="How it differs from the best before it.")
    settings: str = Field(description="All of its settings that the search could change.")
    outcome: str = Field(description="best so far, no better, wrong, crashed or ruled out.")
    score: float | None = Field(description="Its gain over the best before it, in one launch.")
    score_low: float | None = Field(description="Lower end of that gain's 95% interval.")
    score_high: float | None = Field(description="Upper end of that gain's 95% interval.")
    proof: str | None = Field(description="Its verdict against the start, if it was proved.")
    reason: str | None = Field(description="What was wrong with it.")
    seconds: float = Field(description="How long its launch took.")
