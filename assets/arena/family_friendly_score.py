import dagster as dg

from assets.arena.latency_profile import latency_profile
from assets.partitions import ACCELERATOR, models
from assets.step import PlatformResource, Results, report, step
from paddock.domain.arena.leaderboard import public_record
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.assessment import classify_replies


@step("arena/family_friendly_score", models, deps=[latency_profile], kinds=["vllm"], pool=ACCELERATOR)
def family_friendly_score(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The share of replies that the arena's classifier passes. It may take several runs, and the last reports it."""
    model = classify_replies(platform, context.partition_key)
    settings = get_arena(platform, model.arena).settings
    if model.facts.classified >= settings.classifier.replies:
        record = public_record(model, settings)
        yield from report(context, [], {k: v for k, v in record.items() if k.startswith(("family_", "classifie"))})
