import dagster as dg

from assets.contest.patched_source import patched_source
from assets.partitions import patches
from assets.step import PlatformResource, Results, report, step
from services.contest import intake


@step("contest/engine_image", patches, deps=[patched_source], kinds=["oci"])
def engine_image(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The baseline plus one layer of changed files, pinned by digest."""
    if image := intake.build_image(platform, context.partition_key):
        yield from report(
            context, [], {"digest": image.digest, "tag": image.tag, "log": dg.MetadataValue.path(image.log)}
        )
