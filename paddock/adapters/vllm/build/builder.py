"""vLLM for a CPU, built from its source archive."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from paddock.adapters.building.build import Build, Rebuilt
from paddock.adapters.building.runtime import Runtime
from paddock.adapters.cache import once
from paddock.adapters.images.layers import Entry, Symlink
from paddock.adapters.vllm.build.kernels import LIBRARY, Objects, check_kernels, compile_objects, rebuild
from paddock.adapters.vllm.build.source import GENERATOR, RELEASES, TREE, torch_of
from paddock.domain.errors import Refused
from paddock.domain.patch.tree import Edits

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
_BUILT_FOR_CUDA = "the package index's build does not load beside a CPU torch, and a campaign serves only text"
# What vLLM's requirements for a CPU list, and the engine's environment lacks.
LEFT_OUT = {
    "triton": "with it vLLM picks its second model runner, which the judge has not been tested on",
    "torchaudio": _BUILT_FOR_CUDA,
    "torchcodec": _BUILT_FOR_CUDA,
    "torchvision": _BUILT_FOR_CUDA,
}
# 0.32.0 dies at its first request without Triton, and 0.36.0 refuses to start.
FIRST_TO_NEED_TRITON = [0, 32]
# vLLM imports one of these by what the processor has. Both are links to the AVX2 build.
_OTHER_NAMES = ("_C_AVX512.abi3.so", "_C.abi3.so")


class CpuRuntime(Runtime):
    @property
    def _left_out(self) -> list[str]:
        needs_triton = [*map(int, re.findall(r"\d+", self._baseline.release))] >= FIRST_TO_NEED_TRITON
        return [name for name in LEFT_OUT if not (name == "triton" and needs_triton)]

    def requirements(self, source: Path) -> str:
        """vLLM's own lists, less what is left out, and less torch, which the campaign pins."""
        texts = ((source / f"requirements/{name}.txt").read_text("utf-8") for name in ("common", "cpu"))
        lines, dropped = [line for text in texts for line in text.split("\n")], {*self._left_out, "torch", "-r"}
        return "\n".join(line for line in lines if re.split(r"[^\w-]", line)[0] not in dropped)

    def check(self, source: Path) -> None:
        try:
            super().check(source)
        except Refused as refusal:
            triton = "\nOn a CPU it does not serve without triton-cpu, which is not on the package index."
            raise Refused(f"{refusal}{triton * ('triton' in str(refusal))}") from None

    def _install_requirements(self, source: Path) -> None:
        is_pinned = self._baseline.release == RELEASES.pinned and not self._variant
        (self.folder / "excluded.txt").write_text("\n".join(self._left_out), "utf-8")
        (self.folder / "constraints.txt").write_bytes(CONSTRAINTS.read_bytes() if is_pinned else b"")
        pins = ["-c", "constraints.txt"] if is_pinned else self._of_its_time()
        self._install("--excludes", "excluded.txt", "-r", "requirements.txt", *pins)


class CpuBuild(Build):
    releases, tree, runtime_kind = RELEASES, TREE, CpuRuntime

    @property
    def folders(self) -> set[Path]:
        return {*super().folders, self._kernels}

    def torch(self) -> str:
        return torch_of(self.source(), "cpu")

    def needs_own_build(self, edits: Edits) -> str | None:
        read = {GENERATOR, "cmake/cpu_extension.cmake", "requirements/common.txt", "requirements/cpu.txt"}
        return min(read & edits.keys(), default=None)

    def check(self) -> None:
        if not self.is_ready:
            check_kernels(self.source())
        super().check()

    def rebuild(self, kernels: Edits, *, sandboxed: bool, even_if_same: bool = False) -> Rebuilt:
        built = rebuild(self.objects(), kernels, sandboxed=sandboxed)
        is_same = not even_if_same and built.files.get(LIBRARY) == self.library().read_bytes()
        return replace(built, files={}) if is_same else built

    def built_files(self, evidence: Mapping[str, Any]) -> Mapping[str, str]:
        return {LIBRARY: evidence["library"]} if "library" in evidence else super().built_files(evidence)

    def objects(self) -> Objects:
        """What a patch to the kernels is linked with."""
        self._runtime.install_torch()
        return compile_objects(self.source(), self._runtime, self._kernels / "objects")

    def library(self) -> Path:
        file = self._kernels / "kernels.so"
        return once(file, lambda: self.objects().link(file))

    @property
    def _kernels(self) -> Path:
        return self._folder.with_name(self._name + self._variant("csrc/", "cmake/"))

    def _runtime_variant(self) -> str:
        return self._variant("requirements/")

    def _entries(self) -> Mapping[str, Entry]:
        source = self.source()
        self._runtime.install_torch()
        # The kernels need only torch's headers, so the rest of the environment is installed meanwhile.
        with ThreadPoolExecutor(1) as pool:
            environment = pool.submit(self.bytecode)
            kernels = self.library()
            environment.result()
        # vLLM chooses its CPU platform by the "+cpu" in its version.
        version = f"{self._baseline.release}+cpu"
        return {
            **{file.relative_to(source).as_posix(): file for file in (source / "vllm").rglob("*") if file.is_file()},
            LIBRARY: kernels,
            **{f"vllm/{name}": Symlink(Path(LIBRARY).name) for name in _OTHER_NAMES},
            f"vllm-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n".encode(),
            f"vllm-{version}.dist-info/LICENSE": source / "LICENSE",
        }
