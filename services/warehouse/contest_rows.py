"""The rows of the contest's tables. Each docstring and description becomes a comment in the catalog."""

from datetime import datetime

from pydantic import Field

from domain.frozen import Frozen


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
