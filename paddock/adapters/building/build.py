"""Builds a baseline once, in the cache."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from paddock.adapters.building.releases import Releases, source_folder
from paddock.adapters.building.runtime import Runtime, build_name
from paddock.adapters.cache import is_done, once
from paddock.adapters.files import link_or_copy
from paddock.adapters.images.layers import TREE, Entry, Program, write_layer
from paddock.domain.engine import Baseline
from paddock.domain.frozen import canonical, sha256
from paddock.domain.patch.tree import Edits, Tree


def promoted_tree(release: Path, key: str, files: Mapping[str, str | None]) -> Path:
    """The release with these files changed, or deleted where they are None. `key` is a hash of them."""
    folder = release.with_name(f"{release.name}-{key[:16]}")

    def build() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(release, folder, symlinks=True, copy_function=link_or_copy)
        # Each is a link to the release's own file, which writing to it would change.
        for file in filter(Path.is_file, (folder / path for path in files)):
            file.unlink()
        for path, text in files.items():
            if text is not None:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(text.encode())

    return once(folder, build)


@dataclass(frozen=True)
class HostFiles:
    """What an engine on this machine needs beside its image. `compiled` keeps what engines have compiled.

    `facts` are what the evidence says of the runtime.
    """

    runtime: Path
    bytecode: Path | None
    compiled: Path
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rebuilt:
    """`files` are for the image. There are none after a `failure`, which is the patch's, or if no kernel changed."""

    compiled: tuple[str, ...]
    reused: int
    log: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)
    failure: str | None = None


def tree_of(baseline: Baseline) -> str:
    """Where the package lies in the baseline's image."""
    return baseline.site_packages.removeprefix("/") if baseline.image else TREE


class Build:
    """From the release's official wheel. What a checkout's `edits` leave alone is shared with its release."""

    releases: ClassVar[Releases]
    tree: ClassVar[Tree]
    runtime_kind: ClassVar[type[Runtime]] = Runtime

    def __init__(self, cache: Path, baseline: Baseline, edits: Edits | None = None) -> None:
        self._cache, self._baseline, self._edits = cache, baseline, edits or {}
        self._runtime = self.runtime_kind(cache, self.releases, baseline, self._runtime_variant())
        self._name = f"{source_folder(cache, baseline).name}-{build_name(baseline)}"
        self._folder = cache / "baselines" / (self._name + self._variant(""))

    @property
    def is_ready(self) -> bool:
        return self._runtime.is_ready and is_done(self._folder / "layer.tar")

    @property
    def folders(self) -> set[Path]:
        """Its parts of the cache, beside its source."""
        return {self._runtime.folder, self._folder}

    def source(self) -> Path:
        release = self.releases.source(self._cache, self._baseline)
        return promoted_tree(release, self._baseline.edits, self._edits) if self._baseline.edits else release

    def torch(self) -> str:
        """The version that this source asks for."""
        raise NotImplementedError

    def needs_own_build(self, edits: Edits) -> str | None:
        """An edited file that one more layer on this build cannot hold, if there is one."""
        return None

    def rebuild(self, kernels: Edits, *, sandboxed: bool, even_if_same: bool = False) -> Rebuilt:
        """For an engine whose tree has kernels. A library that comes out as the release's is left out, by default."""
        raise NotImplementedError

    def built_files(self, evidence: Mapping[str, Any]) -> Mapping[str, str]:
        """The stored objects that a rebuild's evidence names, by their paths in the image."""
        return dict(evidence.get("libraries", {}))

    def check(self) -> None:
        """Refuses, before anything is installed or compiled, what cannot be built or run on this machine."""
        if not self.is_ready:
            self._runtime.check(self.source())

    def installed_runtime(self) -> Runtime:
        self._runtime.install(self.source())
        return self._runtime

    def runtime(self) -> Path:
        return self.installed_runtime().folder

    def host_files(self) -> HostFiles:
        bytecode = self.bytecode()
        return HostFiles(self._runtime.folder, bytecode, self._folder / "compiled", self._runtime.facts)

    def layer(self) -> Path:
        """The image's base layer: the engine's package, which comes first on the path."""
        return once(file := self._folder / "layer.tar", lambda: write_layer(self._entries(), file))

    def bytecode(self) -> Path:
        """The baseline's `__pycache__` folders. Each file checks its source's hash, so a patched file ignores it."""
        folder = self.runtime() / f"{self.tree.package}-bytecode"

        def build() -> None:
            shutil.copytree(self.source() / self.tree.folder, folder / self.tree.package, dirs_exist_ok=True)
            self._runtime.compile_bytecode(folder, "--invalidation-mode", "checked-hash")
            for file in list(folder.rglob("*")):
                if file.is_file() and file.suffix != ".pyc":
                    file.unlink()

        return once(folder, build)

    def _entries(self) -> Mapping[str, Entry]:
        packages = self.installed_runtime().packages
        files = (each for each in (packages / self.tree.package).rglob("*") if each.is_file() and each.suffix != ".pyc")
        own = {f.relative_to(packages).as_posix(): Program(f) if os.access(f, os.X_OK) else f for f in files}
        edited: dict[str, Entry] = {**own, **self.tree.package_files(self._edits)}
        return {path: entry for path, entry in edited.items() if entry is not None}

    def _runtime_variant(self) -> str:
        return ""

    def _variant(self, *folders: str) -> str:
        """What tells a part of the cache from the release's, if the edits reach the folders that it is made from."""
        reached = {path: text for path, text in self._edits.items() if path.startswith(folders)}
        return f"-{sha256(canonical(reached))[:16]}" if reached else ""
