"""All that another machine needs to check out a campaign's baseline, or to try a patch against it."""

from pydantic import ConfigDict, field_validator

from paddock.domain.contest.manifest import Manifest
from paddock.domain.frozen import Frozen
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.workload import Pool


class CampaignBundle(Frozen):
    """`pool` is None where it is private. The rest is what promoted winners add to vLLM's release."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    manifest: Manifest
    pool: Pool | None = None
    promoted_files: PatchedFiles = PatchedFiles(files={})
    promoted_layers: tuple[bytes, ...] = ()

    @field_validator("promoted_files")
    @classmethod
    def _inside_the_tree(cls, promoted: PatchedFiles) -> PatchedFiles:
        # A bundle comes over the network, and these files are written to disk.
        for path in promoted.files:
            if not path.startswith(("vllm/", "csrc/")) or {"..", ".git"} & set(path.lower().split("/")):
                raise ValueError(f"{path!r} is not in the source tree")
        return promoted
