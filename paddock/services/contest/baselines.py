"""A release or a checkout of vLLM as a baseline, with the torch that its own files ask for."""

from pathlib import Path

from paddock.adapters.vllm.build.builder import Edits
from paddock.adapters.vllm.build.checkouts import edits_in, release_of
from paddock.adapters.vllm.build.profiles import build_of
from paddock.adapters.vllm.build.runtime import torch_of
from paddock.adapters.vllm.build.source import archive_hash, pinned_version, source_tree
from paddock.domain.engine import Baseline
from paddock.domain.patch.source import PatchedFiles
from paddock.services.platform import Platform


def with_release(baseline: Baseline, version: str) -> Baseline:
    if (version, None) == (baseline.vllm, baseline.edits) and baseline.source_sha256:
        return baseline
    image = baseline.image if version == baseline.vllm else None
    return baseline.but(vllm=version, source_sha256=archive_hash(version), edits=None, image=image)


def read_checkout(cache: Path, baseline: Baseline, folder: Path) -> tuple[Baseline, Edits]:
    """The checkout's release, and its edits."""
    release = with_release(baseline, release_of(folder))
    return release, edits_in(folder, source_tree(cache, release))


def with_edits(platform: Platform, release: Baseline, edits: Edits) -> Baseline:
    return release.but(edits=platform.objects.save(PatchedFiles(files=edits))) if edits else release


def with_own_torch(cache: Path, baseline: Baseline, edits: Edits) -> Baseline:
    """The pinned release is not downloaded for this."""
    if baseline.vllm == pinned_version("vllm") and not baseline.edits:
        return baseline.but(torch=pinned_version("torch"))
    baseline = baseline.but(source_sha256=baseline.source_sha256 or archive_hash(baseline.vllm))
    return baseline.but(torch=torch_of(build_of(cache, baseline, edits).source(), baseline.profile))
