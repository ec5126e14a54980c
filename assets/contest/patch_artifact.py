import dagster as dg

from assets.partitions import patches
from assets.step import PlatformResource, Results, report, step
from paddock.services.contest import intake

GATES = {
    "size": "The file is not empty, and has at most 5 MB.",
    "hash": "The stored bytes are those committed.",
    "format": "The file is a unified diff.",
    "file_kinds": "No link, submodule, binary, mode change, or path that leaves the tree.",
    "paths": "Each path is allowed and not denied, on both sides of a rename.",
}


@step("contest/patch_artifact", patches, checks=GATES, kinds=["file"])
def patch_artifact(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The submitted bytes, known to be a patch that stays within the campaign's paths."""
    try:
        gated = intake.verify_artifact(platform, context.partition_key)
    except intake.DamagedPatch as damage:
        yield from report(context, [damage.check], None)
        raise
    metadata = {
        **gated.patch.model_dump(include={"campaign", "submitter", "name", "patch_hash", "size"}),
        "patch": dg.MetadataValue.path(platform.objects.locate(gated.patch.patch_hash)),
    }
    yield from report(context, gated.checks, metadata if gated.passed else None)
