"""The views that answer analysts' usual questions."""

from paddock.adapters.warehouse.tables import View

HEAD_TO_HEAD = View(
    "head_to_head",
    "One row for each ordered pair of models that have met, so each pair has two. Voided battles are left out.",
    """
    WITH pairs AS (
        SELECT arena, if(source = 'model_judged', 'model', 'people') AS judged_by, model_a, model_b,
            countif(outcome = 'model_a') AS a, countif(outcome = 'model_b') AS b, countif(outcome = 'tie') AS tied
        FROM battles WHERE NOT voided GROUP BY ALL
    )
    SELECT arena, judged_by, if(first, model_a, model_b) AS submission_id, if(first, model_b, model_a) AS opponent,
        sum(a + b + tied)::BIGINT AS battles, sum(if(first, a, b))::BIGINT AS wins,
        sum(if(first, b, a))::BIGINT AS losses, sum(tied)::BIGINT AS ties,
        sum(if(first, a, b)) / sum(a + b + tied) AS win_ratio
    FROM pairs, (VALUES (true), (false)) sides(first) GROUP BY ALL
    """,
    {
        "arena": "The arena's name.",
        "judged_by": "people (human and imported votes) or model.",
        "submission_id": "The model whose record this is.",
        "opponent": "The other model.",
        "battles": "Their battles.",
        "wins": "Those that it won.",
        "losses": "Those that it lost.",
        "ties": "Those that were tied.",
        "win_ratio": "wins / battles.",
    },
)

STAGE_DURATIONS = View(
    "stage_durations",
    "One row for each stage event, with the time since the submission's previous one.",
    """
    SELECT submission_id, track, sequence, stage_events.stage, passed, occurred_at,
        epoch(occurred_at - lag(occurred_at) OVER (PARTITION BY submission_id ORDER BY sequence)) AS seconds
    FROM stage_events JOIN submissions USING (submission_id)
    """,
    {
        "submission_id": "Joins to submissions.",
        "track": "contest or arena.",
        "sequence": "Counts a submission's events from 1.",
        "stage": "The stage that ended.",
        "passed": "Whether it was passed.",
        "occurred_at": "When it ended, in UTC.",
        "seconds": "How long it took, waiting included. Null for the first event.",
    },
)

REJECTION_REASONS = View(
    "rejection_reasons",
    "Rejected, disqualified and failed submissions, counted by the check that stopped them.",
    """
    WITH endings AS (
        SELECT track, coalesce(campaign, arena) AS competition, status, submission_id, submissions.reason, occurred_at,
            stage_events.stage,
            list_filter(json_keys(evidence), lambda name: (evidence::JSON -> name ->> 'passed') = 'false')[1] AS failed
        FROM submissions JOIN stage_events USING (submission_id)
        WHERE status IN ('rejected', 'disqualified', 'failed') AND NOT passed
        QUALIFY sequence = max(sequence) OVER (PARTITION BY submission_id)
    )
    SELECT track, competition, status, stage, failed AS failed_check, count(*) AS submissions,
        arg_max(submission_id, occurred_at) AS latest_submission_id, arg_max(reason, occurred_at) AS latest_reason
    FROM endings GROUP BY track, competition, status, stage, failed, if(failed IS NULL, reason, '')
    """,
    {
        "track": "contest or arena.",
        "competition": "The campaign or the arena.",
        "status": "rejected, disqualified or failed.",
        "stage": "Where they ended.",
        "failed_check": "The first gate or check that a patch failed. Null for models, which are counted by reason.",
        "submissions": "How many ended so.",
        "latest_submission_id": "The last of them.",
        "latest_reason": "Its reason.",
    },
)

QUALITY_VS_LATENCY = View(
    "quality_vs_latency",
    "One row for each rated model that has a latency profile.",
    """
    WITH measured AS (
        SELECT arena, judged_by, component, submission_id, model_name, celo_rating, rating_low, rating_high,
            latency_mean, latency_p90, throughput_3p7s
        FROM arena_leaderboard JOIN latency_profiles USING (submission_id) WHERE celo_rating IS NOT NULL
        QUALIFY batch_size = min(batch_size) OVER (PARTITION BY submission_id)
    )
    SELECT *, NOT EXISTS (
        FROM measured other
        WHERE other.arena = one.arena AND other.judged_by = one.judged_by AND other.component = one.component
            AND other.celo_rating > one.celo_rating AND other.latency_mean < one.latency_mean
    ) AS on_frontier
    FROM measured one
    """,
    {
        "arena": "The arena's name.",
        "judged_by": "people (human and imported votes) or model.",
        "component": "Its group. Ratings compare only within one.",
        "submission_id": "Joins to submissions.",
        "model_name": "The name that it was given.",
        "celo_rating": "Its rating.",
        "rating_low": "Lower end of the rating's 95% interval.",
        "rating_high": "Upper end of the rating's 95% interval.",
        "latency_mean": "Mean seconds for a reply, with the fewest clients that were profiled.",
        "latency_p90": "p90 seconds, likewise.",
        "throughput_3p7s": "Replies a second at a mean latency of 3.7 s.",
        "on_frontier": "True if no model of its group is both better and faster.",
    },
)

STRESS_WINDOWS = View(
    "stress_windows",
    "One row for each side of a patch's timed window or turn. Its requests overlap, so their times do not add up.",
    """
    SELECT submission_id, round_id, attempt, side, window_number, concurrency, rate, count(*) AS requests,
        sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(cached_tokens)::BIGINT AS cached_tokens,
        sum(output_tokens)::BIGINT AS output_tokens, max(sent_ms + e2e_ms) / 1000 AS seconds
    FROM stress_requests WHERE window_number IS NOT NULL GROUP BY ALL
    """,
    {
        "submission_id": "Joins to submissions.",
        "round_id": "Joins to round_entries.",
        "attempt": "Counts a seat's launches from 1.",
        "side": "candidate, baseline, or baseline_after in bracketed timing.",
        "window_number": "Counts a round's windows from 1.",
        "concurrency": "The number of clients. Null where requests arrive by the clock.",
        "rate": "Requests a second, where they arrive at a rate.",
        "requests": "Its requests.",
        "prompt_tokens": "Their prompts' tokens.",
        "cached_tokens": "Those from the prefix cache, as the engine claims.",
        "output_tokens": "Their replies' tokens.",
        "seconds": "From its start to the end of its last reply. Throughput is output_tokens over this.",
    },
)

VIEWS = (STRESS_WINDOWS, HEAD_TO_HEAD, STAGE_DURATIONS, REJECTION_REASONS, QUALITY_VS_LATENCY)
