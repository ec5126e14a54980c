import dagster as dg

from assets.contest.engine_image import engine_image
from assets.partitions import rounds
from assets.step import PlatformResource, Results, across, report, step
from paddock.domain.contest.measurements import Draw
from paddock.services.contest.rounds import open_round, seats_of


@step("contest/round_draw", rounds, deps=[across(engine_image)])
def round_draw(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """A round's seats, and then its prompts. Its seed stays secret until it closes."""
    round_ = open_round(platform, context.partition_key)
    draw = platform.objects.load(Draw, round_.draw)
    seats = [seat.submission_id for seat in seats_of(platform, round_.id)]
    about = round_.model_dump(include={"confirms", "seed_commitment"})
    yield from report(context, [], {"seats": seats, "prompts": len(draw.prompts), **about})
