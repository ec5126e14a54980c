import json
import subprocess
from pathlib import Path

from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.intake import build_image
from paddock.services.contest.standings import patch_status
from tests import needs
from tests.sample_patches import FASTER, send_and_build, small_campaign


def test_two_builds_give_one_digest(contest, tmp_path):
    open_campaign(contest, *read_manifest(small_campaign(tmp_path)))
    first = patch_status(contest, send_and_build(contest, FASTER))
    second = patch_status(contest, send_and_build(contest, FASTER.replace(b"\n", b"\r\n"), campaign="small"))
    assert first.image_digest == second.image_digest
    contest.registry.verify(first.image_digest)[-1].unlink()
    assert build_image(contest, first.id).digest == first.image_digest


@needs.skopeo
def test_skopeo_reads_and_copies_the_image(contest, tmp_path):
    image = build_image(contest, patch_id := send_and_build(contest, FASTER))
    assert image.tag == f"demo-{patch_status(contest, patch_id).patch_hash}"
    source = f"oci:{contest.registry.root}:{image.tag}"
    seen = json.loads(subprocess.run(["skopeo", "inspect", source], capture_output=True, check=True).stdout)
    assert (seen["Digest"], len(seen["Layers"])) == (image.digest, 2)
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", source, f"dir:{tmp_path / 'copy'}"], check=True)
    assert "write vllm/model_executor/layers/utils.py" in Path(image.log).read_text()
