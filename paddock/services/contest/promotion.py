"""Making a campaign's winner the baseline of the next."""

from pathlib import Path

from paddock.adapters.building.build import promoted_tree
from paddock.adapters.ledger import patches, rounds
from paddock.domain.contest.manifest import Manifest, Promotion
from paddock.domain.contest.records import Campaign, Patch, Round
from paddock.domain.errors import Refused
from paddock.domain.patch.source import PatchedFiles
from paddock.services.platform import Platform


def on_winner(platform: Platform, won: Campaign, manifest: Manifest) -> Manifest:
    """The manifest, with the leader of `won` as part of its baseline."""
    if won.leader_id is None:
        raise Refused(f"Nobody leads {won.name}, so there is no winner to promote.")
    theirs = won.manifest.baseline
    if manifest.baseline.but(source_sha256=manifest.baseline.source_sha256 or theirs.source_sha256) != theirs:
        raise Refused(f"{won.leader_id} is a patch to {theirs.server} {theirs.release}. Give {won.name}'s [baseline].")
    with platform.ledger.read() as db:
        winner = patches.get(db, won.leader_id)
        unfinished: list[Patch | Round] = [*patches.pending(db), *rounds.open_rounds(db)]
        if any(each.campaign == won.name for each in unfinished):
            raise Refused(f"{winner.id} is still being challenged. Close {won.name}, and let `paddock run` finish.")
    own = platform.objects.load(PatchedFiles, str(winner.patched_files))
    earlier = promoted_changes(platform, won.manifest)
    both = PatchedFiles(files={**earlier.files, **own.files}, overrides=own.overrides.over(earlier.overrides))
    files = platform.objects.save(both)
    promoted = Promotion(submission_id=winner.id, image_digest=str(winner.image_digest), files=files)
    return manifest.but(baseline=theirs, promoted=promoted)


def promoted_changes(platform: Platform, manifest: Manifest) -> PatchedFiles:
    """The files and the settings that promoted winners have changed."""
    return platform.objects.load(PatchedFiles, manifest.promoted.files) if manifest.promoted else PatchedFiles(files={})


def promoted_layers(platform: Platform, manifest: Manifest) -> list[Path]:
    return platform.registry.verify(manifest.promoted.image_digest) if manifest.promoted else []


def baseline_source(platform: Platform, manifest: Manifest) -> Path:
    """The tree that patches are written against."""
    release = platform.baseline(manifest).source()
    if manifest.promoted is None:
        return release
    return promoted_tree(release, manifest.promoted.files, promoted_changes(platform, manifest).files)
