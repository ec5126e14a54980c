import dagster as dg

from assets.contest.verdict import verdict
from assets.partitions import rounds
from assets.step import PlatformResource, Results, across, report, step
from paddock.services.contest.rounds import close_round, seats_of


@step("contest/round_result", rounds, deps=[across(verdict)])
def round_result(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """Who leads after this round, and why."""
    round_ = close_round(platform, context.partition_key)
    seats = {seat.submission_id: seat.status for seat in seats_of(platform, round_.id)}
    about = round_.model_dump(include={"reason", "void", "seed"})
    yield from report(context, [], {"leader": round_.leader_id, "seats": seats, **about})
