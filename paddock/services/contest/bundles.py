"""A campaign's bundle, and a checkout made from one."""

from pathlib import Path

from paddock.adapters import git
from paddock.adapters.building.build import promoted_tree
from paddock.adapters.servers import server_of
from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.domain.workload import Pool
from paddock.services.contest.promotion import promoted_changes, promoted_layers
from paddock.services.platform import Platform


def bundle_of(platform: Platform, campaign: Campaign) -> CampaignBundle:
    bundle, workload = bundle_without_prompts(platform, campaign.manifest), campaign.manifest.workload
    return bundle if workload.private else bundle.but(pool=platform.objects.load(Pool, workload.sha256))


def bundle_without_prompts(platform: Platform, manifest: Manifest) -> CampaignBundle:
    return CampaignBundle(
        manifest=manifest,
        baseline_edits=platform.edits_of(manifest),
        promoted_files=promoted_changes(platform, manifest),
        promoted_layers=tuple(layer.read_bytes() for layer in promoted_layers(platform, manifest)),
    )


def require_within_the_tree(bundle: CampaignBundle) -> None:
    """A bundle comes over the network, and its files are written to disk."""
    for path in (*bundle.baseline_edits.files, *bundle.promoted_files.files):
        if not path.startswith(server_of(bundle.manifest.baseline).tree.built):
            raise Refused(f"The campaign's bundle has {path!r}, which is not in the source tree.")


def check_out_source(cache: Path, bundle: CampaignBundle, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} exists already. Name a new or empty folder.")
    require_within_the_tree(bundle)
    manifest, winner, server = bundle.manifest, "", server_of(bundle.manifest.baseline)
    source = server.build(cache, manifest.baseline, bundle.baseline_edits.files).source()
    if manifest.promoted:
        source = promoted_tree(source, sha256(bundle.promoted_files.canonical()), bundle.promoted_files.files)
        winner = f" with {manifest.promoted.submission_id}"
    message = f"{server.title} {manifest.baseline.release}{winner}, the baseline of {manifest.name}"
    git.make_checkout(source, folder, message)
