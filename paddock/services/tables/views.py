"""The views that answer analysts' usual questions."""

from paddock.adapters.warehouse.tables import View

HEAD_TO_HEAD = View(
    "head_to_head",
    "One row for each ordered pair of models that have met, so each pair has two. Voided battles are left out.",
    """
    WITH pairs AS (
        SELECT arena, CASE WHEN source = 'model_judged' THEN 'model' ELSE 'people' END AS judged_by, model_a, model_b,
            countif(outcome = 'model_a') AS a, countif(outcome = 'model_b') AS b, countif(outcome = 'tie') AS tied
        FROM battles WHERE NOT voided GROUP BY ALL
    )
    SELECT arena, judged_by, CASE WHEN first THEN model_a ELSE model_b END AS submission_id,
        CASE WHEN first THEN model_b ELSE model_a END AS opponent,
        sum(a + b + tied)::BIGINT AS battles, sum(CASE WHEN first THEN a ELSE b END)::BIGINT AS wins,
        sum(CASE WHEN first THEN b ELSE a END)::BIGINT AS losses, sum(tied)::BIGINT AS ties,
        sum(CASE WHEN first THEN a ELSE b END) / sum(a + b + tied) AS win_ratio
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
    FROM endings GROUP BY track, competition, status, stage, failed, CASE WHEN failed IS NULL THEN reason ELSE '' END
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
    "One row for each side of a patch's timed stretch. Its requests overlap, so their times do not add up.",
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
        "side": "candidate, baseline, or from version 1 of the judge baseline_after.",
        "window_number": "Counts a launch's stretches from 1.",
        "concurrency": "The number of clients. Null where requests arrive by the clock.",
        "rate": "Requests a second, where they arrive at a rate.",
        "requests": "Its requests.",
        "prompt_tokens": "Their prompts' tokens.",
        "cached_tokens": "Those from the prefix cache, as the engine claims.",
        "output_tokens": "Their replies' tokens.",
        "seconds": "From its start to the end of its last reply. Throughput is output_tokens over this.",
    },
)

JUDGE_AGREEMENT = View(
    "judge_agreement",
    "One row for each model judge that voted on comparisons on which people voted too. A comparison is two models "
    "and either a kept conversation or an import's prompt_id. Each counts once, and voided battles are left out.",
    """
    WITH counted AS (
        SELECT arena, coalesce(prompt_id, conversation) AS item, least(model_a, model_b) AS one,
            greatest(model_a, model_b) AS other,
            CASE WHEN source = 'model_judged' THEN coalesce(voter, 'import ' || import_id, 'unnamed') END AS judge,
            countif(outcome = CASE WHEN model_a < model_b THEN 'model_a' ELSE 'model_b' END)::DOUBLE AS x,
            countif(outcome = CASE WHEN model_a < model_b THEN 'model_b' ELSE 'model_a' END)::DOUBLE AS y,
            countif(outcome = 'tie')::DOUBLE AS t, count(*)::DOUBLE AS n
        FROM battles WHERE NOT voided AND coalesce(prompt_id, conversation) IS NOT NULL GROUP BY ALL
    ), shares AS (
        SELECT j.arena, j.judge, j.t / j.n AS tied, (j.x * p.x + j.y * p.y + j.t * p.t) / (j.n * p.n) AS same,
            (j.x * p.x + j.y * p.y) / nullif((j.x + j.y) * (p.x + p.y), 0) AS same_decided,
            (p.x * (p.x - 1) + p.y * (p.y - 1) + p.t * (p.t - 1)) / nullif(p.n * (p.n - 1), 0) AS people,
            (p.x * (p.x - 1) + p.y * (p.y - 1)) / nullif((p.x + p.y) * (p.x + p.y - 1), 0) AS people_decided
        FROM counted j JOIN counted p USING (arena, item, one, other) WHERE j.judge IS NOT NULL AND p.judge IS NULL
    ), means AS (
        -- Wilson's interval, which is on the wide side for a mean of shares.
        SELECT arena, judge, count(*) AS comparisons, avg(same) AS agreement, avg(people) AS people_agreement,
            avg(same_decided) AS agreement_without_ties, avg(people_decided) AS people_agreement_without_ties,
            avg(tied) AS judge_ties, (sum(same) + 1.92) / (count(*) + 3.84) AS middle,
            1.96 * sqrt(sum(same) * (1 - avg(same)) + 0.96) / (count(*) + 3.84) AS reach
        FROM shares GROUP BY ALL
    )
    SELECT * EXCLUDE (middle, reach), greatest(middle - reach, 0) AS agreement_low,
        least(middle + reach, 1) AS agreement_high
    FROM means
    """,
    {
        "arena": "The arena's name.",
        "judge": "The judge, as in battles.voter.",
        "comparisons": "Those on which both it and a person voted.",
        "agreement": "The chance that its vote is a person's, on the same comparison.",
        "people_agreement": "The chance that two people's votes are the same, on those that several people voted on.",
        "agreement_without_ties": "agreement, where neither vote is a tie. A coin gets 0.5.",
        "people_agreement_without_ties": "people_agreement, where neither vote is a tie.",
        "judge_ties": "The share of its votes that are ties.",
        "agreement_low": "Lower end of agreement's 95% interval.",
        "agreement_high": "Upper end of agreement's 95% interval.",
    },
)

VIEWS = (STRESS_WINDOWS, HEAD_TO_HEAD, JUDGE_AGREEMENT, STAGE_DURATIONS, REJECTION_REASONS, QUALITY_VS_LATENCY)
