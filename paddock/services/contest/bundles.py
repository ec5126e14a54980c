"""A campaign's bundle, and a checkout made from one."""

from pathlib import Path

from paddock.adapters import git
from paddock.adapters.vllm.build.profiles import build_of
from paddock.adapters.vllm.build.promoted import promoted_tree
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


def check_out_source(cache: Path, bundle: CampaignBundle, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} exists already. Name a new or empty folder.")
    manifest, winner = bundle.manifest, ""
    source = build_of(cache, manifest.baseline, bundle.baseline_edits.files).source()
    if manifest.promoted:
        source = promoted_tree(source, sha256(bundle.promoted_files.canonical()), bundle.promoted_files.files)
        winner = f" with {manifest.promoted.submission_id}"
    git.make_checkout(source, folder, f"vLLM {manifest.baseline.vllm}{winner}, the baseline of {manifest.name}")
