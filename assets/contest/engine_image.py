import dagster as dg

from assets.contest.patched_source import patched_source
from assets.partitions import patches
from assets.step import PlatformResource, Results, report, step
from paddock.services.contest import intake

CHECKS = {"compiles": "Kernel sources, if the patch changes any, compile and link within the limits."}


@step("contest/engine_image", patches, deps=[patched_source], checks=CHECKS, kinds=["oci"])
def engine_image(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The baseline plus one layer of changed files and rebuilt kernels, pinned by digest."""
    image = intake.build_image(platform, context.partition_key)
    metadata = {"digest": image.digest, "tag": image.tag, "log": dg.MetadataValue.path(image.log)} if image else None
    yield from report(context, intake.build_checks(platform, context.partition_key), metadata)
