"""The tables at the end of the graph."""

from assets.arena.family_friendly_score import family_friendly_score
from assets.arena.latency_profile import latency_profile
from assets.arena.life_cycle import life_cycle
from assets.arena.ratings import ratings
from assets.arena.standing import report_changed_standings
from assets.arena.stress_metrics import stress_metrics as stress_check
from assets.contest.round_result import round_result
from assets.contest.stress_metrics import stress_metrics
from assets.contest.verdict import verdict
from assets.warehouse.table import table_asset

contest_leaderboard = table_asset("contest_leaderboard", [round_result], "contest")
arena_leaderboard = table_asset(
    "arena_leaderboard", [ratings, life_cycle, family_friendly_score], "arena", then=report_changed_standings
)
rating_history = table_asset("rating_history", [ratings])

published = [
    table_asset("submissions", [verdict, stress_check]),
    table_asset("stage_events", [verdict, stress_check]),
    table_asset("stress_requests", [stress_metrics, stress_check]),
    table_asset("stress_metrics", [stress_metrics, stress_check]),
    table_asset("rounds", [round_result]),
    table_asset("leader_history", [round_result]),
    table_asset("round_entries", [round_result]),
    table_asset("latency_profiles", [latency_profile]),
    table_asset("classified_replies", [family_friendly_score]),
]
