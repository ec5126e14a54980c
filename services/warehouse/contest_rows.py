"""The rows of the contest's tables. Each docstring and description becomes a comment in the catalog."""

from datetime import datetime

from pydantic import Field

from domain.frozen import Frozen


class SubmissionRow(Frozen):
    """One row for each submission."""

    submission_id: str = Field(description="The key that all tables join on.")
    track: str = Field(description="contest for a patch.")
    campaign: str | None = Field(description="A patch's campaign.")
    submitter: str = Field(description="Who sent it.")
    name: str = Field(description="The name of the submitted file.")
    status: str = Field(description="pending, scored, rejected, disqualified or cancelled.")
    stage: str = Field(description="The last stage that it passed.")
    reason: str | None = Field(description="Why it was rejected, disqualified or cancelled.")
    committed_at: datetime = Field(description="When it was received, in UTC.")
    settled_at: datetime | None = Field(description="When it stopped being pending, in UTC.")
    patch_hash: str | None = Field(description="SHA-256 of the bytes received.")
    fingerprint: str | None = Field(description="Hash of the patched files' syntax trees, once it passed the gates.")
    image_digest: str | None = Field(description="Its engine image.")


class StageEventRow(Frozen):
    """One row each time a submission passes or fails a stage."""

    submission_id: str = Field(description="Joins to submissions.")
    sequence: int = Field(description="Counts a submission's events from 1.")
    stage: str = Field(description="One of the twelve stages, or cancelled.")
    passed: bool = Field(description="False where the submission ended at this stage.")
    occurred_at: datetime = Field(description="When, in UTC.")
    round_id: str | None = Field(description="The round, for round_assigned and scored.")
    reason: str | None = Field(description="Why it did not pass.")
    evidence: str = Field(description="What the stage found, as JSON.")


class _Measured(Frozen):
    submission_id: str = Field(description="Joins to submissions.")
    round_id: str | None = Field(description="The round.")
    attempt: int = Field(description="Counts the seat's launches from 1.")
    side: str = Field(description="candidate, or the baseline that took turns with it.")


class StressRequestRow(_Measured):
    """One row for each timed request."""

    position: int = Field(description="The prompt's place in the round's draw, from 1.")
    prompt_line: int | None = Field(description="The prompt's line in the workload.")
    went_first: bool = Field(description="Whether this side had the first turn on this prompt.")
    prompt_tokens: int = Field(description="Length of the prompt, with its chat template.")
    output_tokens: int = Field(description="Length of the reply.")
    ttft_ms: float = Field(description="Time to first token.")
    e2e_ms: float = Field(description="Time to the end of the reply.")
    token_ids: list[int] = Field(description="The reply's tokens.")
    token_ms: list[float] = Field(description="When each token arrived, from when the request was sent.")
    text: str = Field(description="The reply.")


class StressMetricsRow(_Measured):
    """One row for each side of each launch."""

    requests: int = Field(description="Timed requests that were completed.")
    failure: str | None = Field(description="How the candidate crashed or hung, if it did.")
    start_seconds: float | None = Field(description="From the candidate's start to its first completion.")
    mean_e2e_ms: float | None = Field(description="Mean time to the end of a reply.")
    p50_ttft_ms: float | None = Field(description="Median time to first token.")
    p99_ttft_ms: float | None = Field(description="p99 time to first token.")
    p50_itl_ms: float | None = Field(description="Median inter-token latency.")
    p99_itl_ms: float | None = Field(description="p99 inter-token latency.")


class RoundEntryRow(Frozen):
    """One row for each seat of each round."""

    submission_id: str = Field(description="Joins to submissions.")
    round_id: str = Field(description="The round.")
    campaign: str = Field(description="The campaign's name.")
    round_number: int = Field(description="Counts the campaign's rounds from 1.")
    seat: int = Field(description="The order in which it was timed, from 1.")
    role: str = Field(description="leader or challenger, when the round opened.")
    status: str = Field(description="pending, scored, disqualified or cancelled.")
    reason: str | None = Field(description="Why it was disqualified.")
    leads: bool = Field(description="Whether it led when the round closed.")
    settled_at: datetime | None = Field(description="When the seat was settled, in UTC.")
    score: float | None = Field(description="Median over prompts of (baseline - candidate) / baseline.")
    score_low: float | None = Field(description="Lower end of the score's 95% interval.")
    score_high: float | None = Field(description="Upper end of the score's 95% interval.")
    total_speedup: float | None = Field(description="The same ratio, on the sum of all prompts' times.")
    p99_ttft_ms: float | None = Field(description="p99 time to first token.")
    p99_itl_ms: float | None = Field(description="p99 inter-token latency.")
    mean_logprob: float | None = Field(description="The baseline's mean logprob for the candidate's tokens.")
    quantile_logprob: float | None = Field(description="That logprob at the campaign's quantile.")
    baseline_mean_logprob: float | None = Field(description="The baseline's mean logprob for its own tokens.")
    mean_logit_gap: float | None = Field(description="Mean of the best token's logprob less the emitted token's.")
    max_logit_gap: float | None = Field(description="The largest such gap.")
