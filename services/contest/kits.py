"""A campaign's kit, and a checkout made from one."""

from pathlib import Path

from domain.contest.kit import Kit
from domain.contest.manifest import Manifest
from domain.contest.patch.source import PatchedFiles
from domain.contest.records import Campaign
from domain.contest.workload import Pool
from domain.errors import Refused
from domain.frozen import sha256
from resources import git
from resources.baseline.promoted import promoted_tree
from resources.baseline.source import source_tree
from services.contest.promotion import promoted_files, promoted_layers
from services.platform import Platform


def kit_of(platform: Platform, campaign: Campaign) -> Kit:
    kit, workload = kit_without_prompts(platform, campaign.manifest), campaign.manifest.workload
    return kit if workload.private else kit.but(pool=platform.objects.load(Pool, workload.sha256))


def kit_without_prompts(platform: Platform, manifest: Manifest) -> Kit:
    return Kit(
        manifest=manifest,
        promoted_files=PatchedFiles(files=promoted_files(platform, manifest)),
        promoted_layers=tuple(layer.read_bytes() for layer in promoted_layers(platform, manifest)),
    )


def check_out_source(cache: Path, kit: Kit, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} exists already. Name a new or empty folder.")
    manifest, winner = kit.manifest, ""
    source = source_tree(cache, manifest.baseline)
    if manifest.promoted:
        source = promoted_tree(source, sha256(kit.promoted_files.canonical()), kit.promoted_files.files)
        winner = f" with {manifest.promoted.submission_id}"
    git.make_checkout(source, folder, f"vLLM {manifest.baseline.vllm}{winner}, the baseline of {manifest.name}")
