-- Questions that analysts ask of the warehouse. Each runs in `paddock sql`, or in DuckDB.

-- Every table and column, with its meaning.
SELECT table_name, column_name, data_type, comment
FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal;

-- Who could be first, by people's votes.
SELECT submission_id, celo_rating, rating_low, rating_high, rank_best, rank_worst
FROM arena_leaderboard
WHERE arena = 'default' AND judged_by = 'people' AND component = 1 AND rank_best = 1;

-- One model's record against each opponent.
SELECT opponent, wins, ties, losses, win_ratio
FROM head_to_head
WHERE arena = 'default' AND judged_by = 'people' AND submission_id = 'GPT 4'
ORDER BY battles DESC;

-- Its rating over time.
SELECT rated_at, num_battles, celo_rating, rating_low, rating_high
FROM rating_history
WHERE arena = 'default' AND judged_by = 'people' AND submission_id = 'GPT 4'
ORDER BY snapshot_id;

-- Models that owe most to long replies.
SELECT arena, judged_by, submission_id, celo_rating - length_controlled_rating AS owed_to_length
FROM arena_leaderboard WHERE length_controlled_rating IS NOT NULL
ORDER BY owed_to_length DESC LIMIT 10;

-- Voters who nearly always pick one side, and may be worth voiding.
SELECT arena, voter, count(*) AS votes, avg((outcome = 'model_a')::INT) AS picked_a
FROM battles WHERE source <> 'model_judged' AND NOT voided AND outcome <> 'tie'
GROUP BY ALL HAVING votes >= 30 AND picked_a NOT BETWEEN 0.1 AND 0.9;

-- The best models for their latency.
SELECT arena, judged_by, model_name, celo_rating, latency_mean
FROM quality_vs_latency WHERE on_frontier ORDER BY arena, judged_by, latency_mean;

-- The time that a seat saved on each prompt.
SELECT round_id, position, 1 - candidate.e2e_ms / baseline.e2e_ms AS speedup
FROM stress_requests candidate
JOIN stress_requests baseline USING (submission_id, round_id, attempt, position)
WHERE submission_id = 'demo-p1' AND candidate.side = 'candidate' AND baseline.side = 'baseline'
ORDER BY ALL;

-- A patch's curve of latency against throughput, beside the baseline's. Requests overlap, so throughput is over their
-- stretches' time.
WITH latency AS (
    SELECT submission_id, round_id, side, concurrency, rate, median(ttft_ms) AS ttft_ms, median(e2e_ms) AS e2e_ms
    FROM stress_requests GROUP BY ALL
), throughput AS (
    SELECT submission_id, round_id, side, concurrency, rate, sum(output_tokens) / sum(seconds) AS tokens_per_s
    FROM stress_windows GROUP BY ALL
)
SELECT t.*, ttft_ms, e2e_ms FROM throughput t JOIN latency l
    ON (t.submission_id, t.round_id, t.side, t.concurrency, t.rate)
    IS NOT DISTINCT FROM (l.submission_id, l.round_id, l.side, l.concurrency, l.rate)
WHERE t.submission_id = 'demo-p1' ORDER BY ALL;

-- The cost of a million reply tokens at each level, where a GPU, or a machine without one, costs 2.50 an hour.
SELECT submission_id, round_id, model, coalesce(gpu_model, cpu_model) AS hardware, concurrency, rate,
    2.50 * coalesce(gpus, 1) / 3600 / throughput * 1e6 AS cost,
    2.50 * coalesce(gpus, 1) / 3600 / baseline_throughput * 1e6 AS baseline_cost
FROM round_levels JOIN round_entries USING (submission_id, round_id) JOIN campaigns USING (campaign)
WHERE tier IS NULL ORDER BY cost;

-- Who led when.
SELECT campaign, changed_at, submission_id, score, score_low, score_high, leader_history.reason
FROM leader_history LEFT JOIN round_entries USING (campaign, round_id, submission_id) ORDER BY ALL;

-- The trend over nights.
SELECT made_at, commit_b, verdict, score, score_low, score_high
FROM comparisons WHERE label = 'nightly' ORDER BY made_at;

-- Where the time goes.
SELECT track, stage, median(seconds) AS median_s, max(seconds) AS longest_s
FROM stage_durations GROUP BY ALL ORDER BY median_s DESC;

-- Why submissions fail.
SELECT competition, stage, failed_check, submissions, latest_reason
FROM rejection_reasons ORDER BY submissions DESC;
