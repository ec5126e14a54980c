"""The rows of the contest's tables. Each docstring and description becomes a comment in the catalog."""

from datetime import datetime
from typing import Any

from pydantic import Field

from paddock.domain.contest.rewards import Reward
from paddock.services.tables.shared_rows import Row


class RoundEntryRow(Row):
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
    score: float | None = Field(description="Its gain over the baseline, by the campaign's rule.")
    score_low: float | None = Field(description="Lower end of the score's 95% interval.")
    score_high: float | None = Field(description="Upper end of the score's 95% interval.")
    total_speedup: float | None = Field(description="The same ratio, on the sum of all prompts' times.")
    p99_ttft_ms: float | None = Field(description="p99 time to first token.")
    p99_itl_ms: float | None = Field(description="p99 inter-token latency.")
    prompts: int | None = Field(description="How many prompts were timed for the score.")
    lost_to: str | None = Field(description="The rival that it was clearly slower than, if it was stopped early.")
    levels: list[dict[str, Any]] | None = Field(description="Its rows of round_levels, as JSON.")
    mean_logprob: float | None = Field(description="The baseline's mean logprob for the candidate's tokens.")
    quantile_logprob: float | None = Field(description="That logprob at the campaign's quantile.")
    baseline_mean_logprob: float | None = Field(description="The baseline's mean logprob for its own tokens.")
    mean_logit_gap: float | None = Field(description="Mean of the best token's logprob less the emitted token's.")
    max_logit_gap: float | None = Field(description="The largest such gap.")
    node: str | None = Field(description="The machine on which it and its baseline were timed.")
    gpu_model: str | None = Field(description="The model of their GPU. Null on a CPU.")
    cpu_model: str | None = Field(description="The model of their CPU. Null on a GPU.")
    cpu_cores: int | None = Field(description="The cores that they could use.")
    prefix_reuse: float | None = Field(description="The share of its timed prompt tokens that a cache could hold.")
    traffic_prefix_reuse: float | None = Field(description="That share in the campaign's whole traffic.")
    as_logged: int | None = Field(description="How many of its timed requests were sent as logged.")
    sent: str | None = Field(description="That in a sentence, with what was changed in the rest.")


class RoundLevelRow(Row):
    """One row for each seat and level of load, over all its requests, and one for each tier of length there."""

    submission_id: str = Field(description="Joins to submissions.")
    round_id: str = Field(description="Joins to round_entries.")
    concurrency: int | None = Field(description="The number of clients. Null where requests arrive by the clock.")
    rate: float | None = Field(description="Requests a second, where they arrive at a rate.")
    tier: int | None = Field(description="The most prompt tokens of the tier, before scale. Null for all requests.")
    requests: int | None = Field(description="Requests that were timed on each side.")
    speedup: float = Field(description="The gain over the baseline, by the campaign's rule.")
    speedup_low: float | None = Field(description="Lower end of its 95% interval.")
    speedup_high: float | None = Field(description="Upper end of that interval.")
    throughput: float = Field(description="Reply tokens a second, over the whole time of its stretches.")
    baseline_throughput: float = Field(description="The same, of the baseline.")
    goodput: float = Field(description="Those in good replies, which met the objectives or else the ceilings.")
    baseline_goodput: float = Field(description="The same, of the baseline.")
    good_share: float | None = Field(description="The share of replies that were good.")
    baseline_good_share: float | None = Field(description="The same, of the baseline.")
    meets_objectives: bool | None = Field(description="Whether each objective's percentile is within its limit.")
    baseline_meets_objectives: bool | None = Field(description="The same, of the baseline.")
    p50_ttft_ms: float | None = Field(description="Median time to first token.")
    baseline_p50_ttft_ms: float | None = Field(description="The same, of the baseline.")
    p50_e2e_ms: float | None = Field(description="Median time to the end of a reply.")
    baseline_p50_e2e_ms: float | None = Field(description="The same, of the baseline.")


class CampaignRow(Row):
    """One row for each campaign."""

    campaign: str = Field(description="Its name, which the contest's tables join on.")
    opened_at: datetime = Field(description="When it opened, in UTC.")
    closed_at: datetime | None = Field(description="When its operator closed it, in UTC.")
    deadline: datetime | None = Field(description="When it stops taking patches, in UTC.")
    model: str = Field(description="The model's repository on the hub.")
    model_revision: str = Field(description="That model's commit.")
    draft_model: str | None = Field(description="The repository of its draft model for speculation.")
    vllm: str | None = Field(description="The release of vLLM that patches are for.")
    sglang: str | None = Field(description="Or that of SGLang.")
    profile: str = Field(description="cpu or cuda.")
    gpus: int | None = Field(description="The GPUs of one engine. Null on a CPU.")
    flags: str = Field(description="The engine's flags, as a shell would take them.")
    rule: str = Field(description="time_saved (stored too as median_speedup), completion_time or goodput.")
    margin: float = Field(description="By how much a challenger must beat the leader.")
    arrivals: str = Field(description="clients, rate or trace; or turns, for stored rules with no [traffic].")
    window_requests: int | None = Field(description="Null, but for rules that version 1 of the judge timed in windows.")
    scale: float = Field(description="The factor on the workload's stated lengths.")
    speed: float = Field(description="The factor on its pace.")
    manifest_hash: str = Field(description="The hash of its frozen rules.")
    manifest: dict[str, Any] = Field(description="All those rules.")


class RoundRow(Row):
    """One row for each round."""

    round_id: str = Field(description="Joins to round_entries.")
    campaign: str = Field(description="The campaign's name.")
    round_number: int = Field(description="Counts the campaign's rounds from 1.")
    confirms: str | None = Field(description="The round whose result it is to confirm, if it is a confirmation.")
    opened_at: datetime = Field(description="When its seats were taken, in UTC.")
    closed_at: datetime | None = Field(description="When it was decided or declared void, in UTC.")
    void: bool = Field(description="Whether it ended with no result, as when its baseline failed.")
    leader_id: str | None = Field(description="Who led when it closed.")
    reason: str | None = Field(description="Why it ended so.")
    seed_commitment: str | None = Field(description="The SHA-256 of its seed, which was public before it opened.")
    seed: str | None = Field(description="The seed, once it has closed.")


class LeaderRow(Row):
    """One row each time a campaign's lead changes hands or falls vacant."""

    campaign: str = Field(description="The campaign's name.")
    submission_id: str | None = Field(description="The new leader. Null where the lead fell vacant.")
    changed_at: datetime = Field(description="When, in UTC.")
    round_id: str | None = Field(description="The round in which it happened. Null for a withdrawal.")
    reason: str = Field(description="Why.")


class RewardRow(Reward):
    """One row for each hotkey, or submitter without one, that has led a campaign."""

    campaign: str = Field(description="The campaign's name.")
    hotkey: str | None = Field(description="Who earns. Null for unsigned patches.")
    submitter: str = Field(description="The name under which it last led.")
    as_of: datetime = Field(description="The time up to which it is counted, in UTC.")
