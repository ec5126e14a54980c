"""The steps from a submitted file to its image."""

import dagster as dg

from dagster_project.assets.partitions import patches
from dagster_project.assets.sources import campaign, submitted_patch
from dagster_project.assets.step import STORED, Report, step
from paddock.domain.checks import Check
from paddock.services.contest import intake
from paddock.services.contest.inbox import take_files
from paddock.services.platform import Platform

INBOX_CHECKS = {"accepted": "Each dropped file could be submitted."}
FILE_GATES = {
    "reveal": "A sealed entry's file came in time, and has the hash that was committed.",
    "size": "The file is not empty, and has at most 5 MB.",
    "hash": "The stored bytes are those committed.",
    "format": "The file is a unified diff.",
    "file_kinds": "No link, submodule, binary, mode change, or path that leaves the tree.",
    "paths": "Each path is allowed and not denied, on both sides of a rename.",
}
SOURCE_GATES = {
    "applies": "Every hunk applies to the baseline.",
    "syntax": "Each changed Python or JSON file parses.",
    "surface": "No flag, environment variable, route or public name is removed.",
    "unique": "No earlier patch of the campaign has the same fingerprint.",
}
BUILD_CHECKS = {"compiles": "Kernel sources, if the patch changes any, compile and link within the limits."}


@step(
    "contest/inbox",
    None,
    deps=[campaign],
    uses=["home", "ledger", "objects"],
    checks=INBOX_CHECKS,
    group_name="sources",
)
def inbox(platform: Platform, _: str) -> Report:
    """The files last taken from the inbox. It does not wait for the device."""
    taken, repeats, refused = take_files(platform)
    if not (taken or repeats or refused):
        return Report()
    reason = " ".join(f"{name}: {cause}" for name, cause in refused.items()) or None
    metadata = {
        "submitted": ", ".join(patch.id for patch in taken) or None,
        "submitted_before": ", ".join(f"{name} is {patch.id}" for name, patch in repeats.items()) or None,
        "refused": reason,
    }
    return Report(metadata, [Check(name="accepted", passed=not refused, reason=reason)])


def gate_artifact(platform: Platform, patch_id: str) -> Report:
    try:
        gated = intake.verify_artifact(platform, patch_id)
    except intake.DamagedPatch as damage:
        return Report(checks=[damage.check], fault=damage)
    if not gated.passed:
        return Report(checks=gated.checks)
    metadata = {
        **gated.patch.model_dump(include={"campaign", "submitter", "name", "patch_hash", "size"}),
        "patch": dg.MetadataValue.path(platform.objects.locate(gated.patch.patch_hash)),
    }
    return Report(metadata, gated.checks)


@step("contest/patch_artifact", patches, deps=[campaign, submitted_patch], checks=FILE_GATES, kinds={"file"})
def patch_artifact(platform: Platform, patch_id: str) -> Report:
    """The submitted bytes, known to be a patch that stays within the campaign's paths."""
    return gate_artifact(platform, patch_id)


def gate_source(platform: Platform, patch_id: str) -> Report:
    gated = intake.patch_source(platform, patch_id)
    return Report({"fingerprint": gated.patch.fingerprint} if gated.passed else None, gated.checks)


@step("contest/patched_source", patches, deps=[patch_artifact], checks=SOURCE_GATES, kinds={"python"})
def patched_source(platform: Platform, patch_id: str) -> Report:
    """The files as the patch leaves them. They are parsed, never imported."""
    return gate_source(platform, patch_id)


@step(
    "contest/engine_image",
    patches,
    deps=[patched_source],
    uses=[*STORED, "registry"],
    checks=BUILD_CHECKS,
    kinds={"oci"},
)
def engine_image(platform: Platform, patch_id: str) -> Report:
    """The baseline plus one layer of changed files and rebuilt kernels, pinned by digest."""
    image = intake.build_image(platform, patch_id)
    metadata = {"digest": image.digest, "tag": image.tag, "log": dg.MetadataValue.path(image.log)} if image else None
    return Report(metadata, intake.recorded_checks(platform, patch_id, ["building"]))
