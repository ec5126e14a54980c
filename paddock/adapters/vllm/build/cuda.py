"""vLLM for a GPU: its official wheel, with any changed kernels laid over it."""

import re
import shutil
import tempfile
from pathlib import Path

from paddock.adapters.building.build import Build, Rebuilt
from paddock.adapters.building.runtime import Runtime
from paddock.adapters.gpus import find_gpus
from paddock.adapters.hardware import compilers_at_once
from paddock.adapters.vllm.build.overlay import NVCC_BYTES, Overlay, Sources
from paddock.adapters.vllm.build.source import RELEASES, TREE, torch_of
from paddock.domain.patch.tree import Edits

_READ_BY_A_BUILD = ("cmake/", "CMakeLists.txt", "requirements/common.txt", "requirements/cuda.txt")
_FOR_A_CPU = ("cmake/cpu_extension.cmake", "csrc/cpu/")


class CudaRuntime(Runtime):
    def _install_requirements(self, source: Path) -> None:
        """A checkout with a build of its own gets vLLM's whole build, for this machine's GPUs alone."""
        if not self._variant:
            return super()._install_requirements(source)
        env = {"VLLM_VERSION_OVERRIDE": self._baseline.release, "MAX_JOBS": str(compilers_at_once(NVCC_BYTES))}
        env |= {"TORCH_CUDA_ARCH_LIST": " ".join(_capabilities()), "CMAKE_BUILD_TYPE": "Release"}
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            self._install(str(shutil.copytree(source, Path(folder, "vllm"))), env=env)
        self._install_flashinfers_kernels()


class CudaBuild(Build):
    releases, tree, runtime_kind = RELEASES, TREE, CudaRuntime

    def torch(self) -> str:
        return torch_of(self.source(), "cuda")

    def needs_own_build(self, edits: Edits) -> str | None:
        own = [path for path in edits if path.startswith(_READ_BY_A_BUILD) and not path.startswith(_FOR_A_CPU)]
        kernels = TREE.kernel_edits(edits)
        return min(own, default=None) or (Sources(self.source(), kernels).out_of_reach() if kernels else None)

    def rebuild(self, kernels: Edits, *, sandboxed: bool, even_if_same: bool = False) -> Rebuilt:
        packages = self.installed_runtime().packages
        # torch's own CUDA libraries have the headers that a bare toolkit lacks.
        headers = sorted(folder for folder in packages.glob("nvidia/cu*/include") if re.search(r"cu\d+/", str(folder)))
        overlay = Overlay(Sources(self.source(), kernels), packages / "torch", headers, _capabilities())
        return overlay.build(sandboxed=sandboxed)

    def _runtime_variant(self) -> str:
        edited = [path for path in self._edits if path.startswith(("csrc/", *_READ_BY_A_BUILD))]
        return self._variant(*(path for path in edited if not path.startswith(_FOR_A_CPU)))


def _capabilities() -> list[str]:
    return sorted({gpu.capability for gpu in find_gpus()})
