import pytest

from paddock.adapters.vllm.build.source import RELEASES
from paddock.domain.errors import Refused


def test_an_archive_with_another_hash_is_never_unpacked(campaign, tmp_path):
    baseline = campaign.manifest.baseline.model_copy(update={"source_sha256": "0" * 64})
    with pytest.raises(Refused, match=f"has the SHA-256 {campaign.manifest.baseline.source_sha256}"):
        RELEASES.source(tmp_path / "cache", baseline)
    assert not list((tmp_path / "cache").rglob("*.py"))
