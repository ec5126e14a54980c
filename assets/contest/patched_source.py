import dagster as dg

from assets.contest.patch_artifact import patch_artifact
from assets.partitions import patches
from assets.step import PlatformResource, Results, report, step
from paddock.services.contest import intake

GATES = {
    "applies": "Every hunk applies to the baseline.",
    "syntax": "Each changed Python or JSON file parses.",
    "surface": "No flag, environment variable, route or public name is removed.",
    "unique": "No earlier patch of the campaign has the same fingerprint.",
}


@step("contest/patched_source", patches, deps=[patch_artifact], checks=GATES, kinds=["python"])
def patched_source(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The files as the patch leaves them. They are parsed, never imported."""
    gated = intake.patch_source(platform, context.partition_key)
    yield from report(context, gated.checks, {"fingerprint": gated.patch.fingerprint} if gated.passed else None)
