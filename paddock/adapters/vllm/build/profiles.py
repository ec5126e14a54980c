"""The baseline of the profile `cuda`, which is vLLM's official wheel, and the choice between the two."""

import logging
from pathlib import Path

from paddock.adapters.cache import once
from paddock.adapters.images.layers import write_layer
from paddock.adapters.processes import INTERPRETER, run_tool
from paddock.adapters.vllm.build.builder import BaselineBuild, Edits, package_files
from paddock.adapters.vllm.build.runtime import Runtime
from paddock.domain.engine import Baseline
from paddock.domain.errors import Refused

log = logging.getLogger("paddock")


class CudaRuntime(Runtime):
    def install_torch(self) -> None:
        """Here torch comes with the wheel, so that it is the CUDA build."""
        command: list[str | Path] = [INTERPRETER, "-m", "venv", "--clear", "--without-pip", self.folder]
        once(self.folder, lambda: run_tool("Creating the engine's environment", command), checked=False)

    def _install_requirements(self, source: Path) -> None:
        log.info("Installing vLLM %s for CUDA, which is several GB", self._baseline.vllm)
        self._install_packages("--only-binary", "vllm", f"vllm=={self._baseline.vllm}")


class CudaBuild(BaselineBuild):
    runtime_kind = CudaRuntime

    def check(self) -> None:
        if built := [path for path in self._edits if not path.startswith("vllm/")]:
            raise Refused(
                f"{built[0]} differs from that of vLLM {self._baseline.vllm}. On a GPU the engine is that release's "
                "official wheel, so only files under vllm/ can be edited. Serve your own build, and compare its URL."
            )

    def _build_layer(self) -> None:
        """The image's copy of the package comes first on the path, ahead of the runtime's own."""
        packages = self.installed_runtime().packages
        files = (file for file in (packages / "vllm").rglob("*") if file.is_file() and file.suffix != ".pyc")
        entries = {file.relative_to(packages).as_posix(): file for file in files} | package_files(self._edits)
        write_layer({path: entry for path, entry in entries.items() if entry is not None}, self._folder / "layer.tar")


def build_of(cache: Path, baseline: Baseline, edits: Edits | None = None) -> BaselineBuild:
    return (CudaBuild if baseline.profile == "cuda" else BaselineBuild)(cache, baseline, edits)
