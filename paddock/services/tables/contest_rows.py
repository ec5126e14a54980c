"""The rows of the contest's tables. Each docstring and description becomes a comment in the catalog."""

from datetime import datetime
from typing import Any

from pydantic import Field

from paddock.domain.frozen import Frozen


class RoundEntryRow(Frozen):
    """One row for each seat of each round."""

    submission_id: str = Field(description="Joins to submissions.")
    round_id: str = Field(description="The round.")
    campaign: str = Field(description="The campaign's name.")
    round_number: int = Field(description="Counts the campaign's rounds from 1.")
    seat: int = Field(description="The order in which it was timed, from 1.")
    role: str = Field(description="leader or challenger, when the round opened.")
    status: str = Field(description="pending, scored, disqualified, cancelled, or void if its round is.")
    reason: str | None = Field(description="Why it was disqualified.")
    leads: bool = Field(description="Whether it led when the round closed.")
    settled_at: datetime | None = Field(description="When the seat was settled, in UTC.")
    score: float | None = Field(description="Median over prompts of (baseline - candidate) / baseline.")
    score_low: float | None = Field(description="Lower end of the score's 95% interval.")
    score_high: float | None = Field(description="Upper end of the score's 95% interval.")
    total_speedup: float | None = Field(description="The same ratio, on the sum of all prompts' times.")
    p99_ttft_ms: float | None = Field(description="p99 time to first token.")
    p99_itl_ms: float | None = Field(description="p99 inter-token latency.")
    prompts: int | None = Field(description="How many prompts were timed for the score.")
    lost_to: str | None = Field(description="The rival that it was clearly slower than, if it was stopped early.")
    levels: list[dict[str, Any]] | None = Field(description="Speed-up, throughput and goodput at each concurrency.")
    mean_logprob: float | None = Field(description="The baseline's mean logprob for the candidate's tokens.")
    quantile_logprob: float | None = Field(description="That logprob at the campaign's quantile.")
    baseline_mean_logprob: float | None = Field(description="The baseline's mean logprob for its own tokens.")
    mean_logit_gap: float | None = Field(description="Mean of the best token's logprob less the emitted token's.")
    max_logit_gap: float | None = Field(description="The largest such gap.")
    node: str | None = Field(description="The machine on which it and its baseline were timed. Null on a CPU.")
    gpu_model: str | None = Field(description="The model of their GPU.")


class RoundRow(Frozen):
    """One row for each round."""

    round_id: str = Field(description="Joins to round_entries.")
    campaign: str = Field(description="The campaign's name.")
    round_number: int = Field(description="Counts the campaign's rounds from 1.")
    confirms: str | None = Field(description="The round whose result it is to confirm, if it is a confirmation.")
    opened_at: datetime = Field(description="When its seats were taken, in UTC.")
    closed_at: datetime | None = Field(description="When it was decided or declared void, in UTC.")
    void: bool = Field(description="Whether its baseline failed or drifted.")
    leader_id: str | None = Field(description="Who led when it closed.")
    reason: str | None = Field(description="Why it ended so.")
    seed_commitment: str | None = Field(description="The SHA-256 of its seed, which was public before it opened.")
    seed: str | None = Field(description="The seed, once it has closed.")


class LeaderRow(Frozen):
    """One row each time a campaign's lead changes hands or falls vacant."""

    campaign: str = Field(description="The campaign's name.")
    submission_id: str | None = Field(description="The new leader. Null where the lead fell vacant.")
    changed_at: datetime = Field(description="When, in UTC.")
    round_id: str | None = Field(description="The round in which it happened. Null for a withdrawal.")
    reason: str = Field(description="Why.")
