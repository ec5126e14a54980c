"""All that another machine needs to check out a campaign's baseline, or to try a patch against it."""

from typing import Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from paddock.domain.contest.manifest import Manifest
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.workload import Pool


class CampaignBundle(Frozen):
    """`pool` is None where it is private. The rest is what a checkout and promoted winners add to the release."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    manifest: Manifest
    pool: Pool | None = None
    baseline_edits: PatchedFiles = Field(default=PatchedFiles(files={}), exclude_if=lambda edits: not edits.files)
    promoted_files: PatchedFiles = PatchedFiles(files={})
    promoted_layers: tuple[bytes, ...] = ()

    @field_validator("baseline_edits", "promoted_files")
    @classmethod
    def _inside_the_tree(cls, promoted: PatchedFiles) -> PatchedFiles:
        # A bundle comes over the network, and these files are written to disk.
        for path in promoted.files:
            if {"", "..", ".git"} & set(path.lower().split("/")):
                raise ValueError(f"{path!r} is not in the source tree")
        return promoted

    @model_validator(mode="after")
    def _the_edits_are_the_baselines(self) -> Self:
        # The cache keeps the edited tree under this hash.
        if self.manifest.baseline.edits not in (None, sha256(self.baseline_edits.canonical())):
            raise ValueError("baseline_edits are not those that the manifest names")
        return self
