"""Builds a baseline once, in the cache."""

import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from paddock.adapters.cache import is_done, once
from paddock.adapters.engines.launcher import HostFiles
from paddock.adapters.images.layers import TREE, Entry, Symlink, write_layer
from paddock.adapters.vllm.build.kernels import Objects, check_kernels, compile_objects, link_kernels
from paddock.adapters.vllm.build.promoted import promoted_tree
from paddock.adapters.vllm.build.runtime import Runtime, build_name
from paddock.adapters.vllm.build.source import source_folder, source_tree
from paddock.domain.engine import Baseline
from paddock.domain.frozen import canonical, sha256

# vLLM imports one of these by what the processor has. All three are the AVX2 build.
_KERNELS, *_OTHER_NAMES = ("_C_AVX2.abi3.so", "_C_AVX512.abi3.so", "_C.abi3.so")
LIBRARY = f"vllm/{_KERNELS}"
Edits = Mapping[str, str | None]


def tree_of(baseline: Baseline) -> str:
    """Where the source tree lies in the baseline's image."""
    return baseline.site_packages.removeprefix("/") if baseline.image else TREE


def package_files(changed: Edits) -> dict[str, bytes | None]:
    """Those of the changed files that an image holds as they are."""
    return {path: None if text is None else text.encode() for path, text in changed.items() if path.startswith("vllm/")}


class BaselineBuild:
    """For the CPU, from the source archive. What a checkout's `edits` leave alone is shared with its release."""

    runtime_kind = Runtime

    def __init__(self, cache: Path, baseline: Baseline, edits: Edits | None = None) -> None:
        self._cache, self._baseline, self._edits = cache, baseline, edits or {}
        self._runtime = self.runtime_kind(cache, baseline, self._variant("requirements/"))
        name = f"{source_folder(cache, baseline).name}-{build_name(baseline)}"
        self._folder = cache / "baselines" / (name + self._variant(""))
        self._kernels = cache / "baselines" / (name + self._variant("csrc/", "cmake/"))
        self.vllm_cache = self._folder / "vllm-cache"

    @property
    def is_ready(self) -> bool:
        return self._runtime.is_ready and is_done(self._folder / "layer.tar")

    @property
    def folders(self) -> set[Path]:
        """Its parts of the cache, beside its source."""
        return {self._runtime.folder, self._folder, self._kernels}

    def source(self) -> Path:
        release = source_tree(self._cache, self._baseline)
        return promoted_tree(release, self._baseline.edits, self._edits) if self._baseline.edits else release

    def check(self) -> None:
        """Refuses, before anything is installed or compiled, what cannot be built or run on this machine."""
        if not self.is_ready:
            check_kernels(self.source())
            self._runtime.check(self.source())

    def installed_runtime(self) -> Runtime:
        self._runtime.install(self.source())
        return self._runtime

    def runtime(self) -> Path:
        return self.installed_runtime().folder

    def host_files(self) -> HostFiles:
        bytecode = self.bytecode()
        return HostFiles(self._runtime.folder, bytecode, self.vllm_cache)

    def layer(self) -> Path:
        """The image's base layer: the vllm package, with its kernels and its metadata."""
        return once(self._folder / "layer.tar", self._build_layer)

    def objects(self) -> Objects:
        """What a patch to the kernels is linked with."""
        self._runtime.install_torch()
        return compile_objects(self.source(), self._runtime, self._kernels / "objects")

    def library(self) -> Path:
        file = self._kernels / "kernels.so"
        return once(file, lambda: link_kernels(self.objects(), file))

    def bytecode(self) -> Path:
        """The baseline's `__pycache__` folders. Each file checks its source's hash, so a patched file ignores it."""
        folder = self.runtime() / "vllm-bytecode"

        def build() -> None:
            shutil.copytree(self.source() / "vllm", folder / "vllm", dirs_exist_ok=True)
            self._runtime.compile_bytecode(folder, "--invalidation-mode", "checked-hash")
            for file in list(folder.rglob("*")):
                if file.is_file() and file.suffix != ".pyc":
                    file.unlink()

        return once(folder, build)

    def _variant(self, *folders: str) -> str:
        """What tells a part of the cache from the release's, if the edits reach the folders that it is made from."""
        reached = {path: text for path, text in self._edits.items() if path.startswith(folders)}
        return f"-{sha256(canonical(reached))[:16]}" if reached else ""

    def _build_layer(self) -> None:
        source = self.source()
        self._runtime.install_torch()
        # The kernels need only torch's headers, so the rest of the environment is installed meanwhile.
        with ThreadPoolExecutor(1) as pool:
            environment = pool.submit(self.bytecode)
            kernels = self.library()
            environment.result()
        write_layer(dict(self._entries(source, kernels)), self._folder / "layer.tar")

    def _entries(self, source: Path, kernels: Path) -> Iterator[tuple[str, Entry]]:
        for file in (source / "vllm").rglob("*"):
            if file.is_file():
                yield file.relative_to(source).as_posix(), file
        yield LIBRARY, kernels
        for name in _OTHER_NAMES:
            yield f"vllm/{name}", Symlink(_KERNELS)
        # vLLM chooses its CPU platform by the "+cpu" in its version.
        version = f"{self._baseline.vllm}+cpu"
        yield f"vllm-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n".encode()
        yield f"vllm-{version}.dist-info/LICENSE", source / "LICENSE"
