"""What a GPU's environment asks its installer for. The gigabytes themselves are not installed."""

from datetime import timedelta

from paddock.adapters.building import runtime
from paddock.adapters.servers import USUAL
from paddock.domain.engine import Baseline


def test_a_release_gets_the_packages_of_its_day_and_flashinfers_kernels_for_its_cuda(tmp_path, monkeypatch):
    baseline, asked = Baseline(profile="cuda", vllm="0.30.0", torch="2.13.0", source_sha256="0" * 64), []
    own = runtime.Runtime(tmp_path, USUAL.releases, baseline)
    for folder in ("torch", "flashinfer_python-0.6.18.dist-info"):
        (own.packages / folder).mkdir(parents=True)
    (own.packages / "torch/version.py").write_text("cuda: Optional[str] = '13.0'\n")
    monkeypatch.setattr(runtime, "uv_install", lambda *words, env: asked.append(" ".join(words[4:])))
    before = own.facts
    own._install_requirements(tmp_path)
    day_after = USUAL.releases.published_at("0.30.0") + timedelta(days=1)
    assert asked[0].endswith(f"--exclude-newer {day_after.isoformat()}")
    assert asked[1].endswith(" flashinfer-cubin==0.6.18")
    assert asked[2].endswith("/cu130 flashinfer-jit-cache==0.6.18")
    (own.packages / "transformers-9.0.dist-info").mkdir()
    assert own.facts != before
