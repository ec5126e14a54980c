"""Which code may run on a machine that has no sandbox."""

from paddock.domain.contest.records import Patch
from paddock.domain.errors import PlatformFault
from paddock.services.platform import Platform

# The SHA-256 of each bundled patch. A test keeps this list true.
BUNDLED_PATCHES = frozenset(
    {
        "c7448218b3405b9d2641603c4e0f59cd6e7a43e819efce0fe10731f978ac8520",
        "917e82ad0f991ed8d4829fde8bf577a235fe59f5445e86ff29aa4bb7ac88d3f6",
        "d929cd5355466c25cb41d85681416941fe295ce8609e8023ecaf604206bf6dfc",
        "7d1d32c0e1a9138dbfdfd459120cbc92ff6d3ee48d1c9e16a1ebcd58bfb11b32",
    }
)


def use_sandbox(platform: Platform, patch: Patch | None) -> bool:
    """Whether to use the sandbox. If there is none, only the baseline (None) and trusted patches may run."""
    if (problem := platform.sandbox_problem) is None:
        return True
    if patch is None or patch.patch_hash in BUNDLED_PATCHES:
        return False
    if patch.campaign in platform.home.settings().unsandboxed_campaigns:
        return False
    raise PlatformFault(
        f"{patch.id} needs a sandbox, and {problem}. See `paddock doctor`. If you trust everyone who can submit, "
        f'put unsandboxed_campaigns = ["{patch.campaign}"] in {platform.home.settings_file}.'
    )
