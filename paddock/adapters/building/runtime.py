"""An engine's own Python environment: torch, and what its release requires."""

import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from paddock.adapters.building.releases import Releases
from paddock.adapters.cache import forget, is_done, is_sound, once
from paddock.adapters.processes import INTERPRETER, run_tool
from paddock.domain.engine import Baseline
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256

log = logging.getLogger("paddock")

# The engines have models of their own, and import at most one of Transformers'.
_SELDOM_IMPORTED = r"site-packages/(pip/|.*/tests?/|transformers/models/(?!auto/).*/(modeling|modular)_)"
# FlashInfer's makers publish its compiled kernels only here, and the engines' official images have them.
_FLASHINFER = "https://flashinfer.ai/whl"


class Runtime:
    """For a GPU: the release's official wheel. A `variant` names requirements that are not the release's."""

    def __init__(self, cache: Path, releases: Releases, baseline: Baseline, variant: str = "") -> None:
        self._releases, self._baseline, self._variant = releases, baseline, variant
        self.title = f"{releases.title} {baseline.release}"
        interpreter = sha256(f"{INTERPRETER} {sys.version}".encode())
        name = f"{baseline.server}-{baseline.release}-{build_name(baseline)}-{interpreter[:8]}{variant}"
        self.folder = cache / "runtimes" / name
        self.python = self.folder / "bin" / "python"
        self.packages = self.folder / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"

    @property
    def is_ready(self) -> bool:
        return is_done(self.folder / "lib")

    @property
    def facts(self) -> dict[str, str]:
        """What the evidence says of it. The hash is of every package's name and version."""
        installed = sorted(each.name.lower() for each in self.packages.glob("*.dist-info"))
        return {"environment": sha256(" ".join(installed).encode())[:16]}

    def requirements(self, source: Path) -> str:
        return f"{self._baseline.server}=={self._baseline.release}"

    def check(self, source: Path) -> None:
        """Refuses requirements that cannot be had here. It installs nothing."""
        if self.is_ready or (self._baseline.release == self._releases.pinned and not self._variant):
            return
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "requirements.txt").write_text(self.requirements(source), "utf-8")
            try:
                wanted = ("--dry-run", "--no-deps", "--target", ".", "-r", "requirements.txt")
                uv_install("Finding them", INTERPRETER, Path(folder), *wanted)
            except PlatformFault as fault:
                raise Refused(
                    f"{self.title} cannot run here, since one of its requirements cannot be had. {fault}"
                ) from None

    def install_torch(self) -> None:
        """On a GPU torch comes with the wheel, so that it is the CUDA build."""

        def install() -> None:
            run_tool("Creating the engine's environment", [INTERPRETER, "-m", "venv", "--clear", self.folder])
            if self._baseline.profile == "cpu":
                log.info("Installing torch %s", self._baseline.torch)
                # pip, not uv: only pip reads the settings by which a machine offers torch's small CPU build.
                pip = [str(self.python), "-I", "-m", "pip", "install", "--no-compile", f"torch=={self._baseline.torch}"]
                run_tool("Installing torch", pip)

        once(self.folder, install, checked=False)

    def install(self, source: Path) -> None:
        asked, wanted = self.folder / "requirements.txt", self.requirements(source)

        def install() -> None:
            log.info("Installing the requirements of %s", self.title)
            asked.write_text(wanted, "utf-8")
            self._install_requirements(source)
            log.info("Compiling the engine's Python packages")
            self.compile_bytecode(self.packages, "-x", _SELDOM_IMPORTED)

        if not asked.exists() or asked.read_text("utf-8") != wanted:
            # An earlier Paddock installed fewer. The rest are added to what is there.
            forget(self.folder / "lib")
        elif is_sound(self.folder / "lib"):
            return
        if self.is_ready:
            # An installer does not put back single files.
            log.warning("%s is damaged, so that part of the cache is made again", self.folder)
            forget(self.folder)
        self.install_torch()
        once(self.folder / "lib", install)

    def compile_bytecode(self, folder: Path, *options: str) -> None:
        """The sandbox is read-only, so without this each start would compile every import again."""
        # Its exit code is ignored: some packages ship files that are not meant to compile.
        command = [str(self.python), "-I", "-W", "ignore", "-m", "compileall", "-qq", "-j0", *options, str(folder)]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=False)

    def _install_requirements(self, source: Path) -> None:
        self._install("--only-binary", self._baseline.server, "-r", "requirements.txt", *self._of_its_time())
        self._install_flashinfers_kernels()

    def _install_flashinfers_kernels(self) -> None:
        """Without them FlashInfer would download some kernels, which a sandbox cannot, and compile others."""
        cuda = re.search(r"^cuda\b.*'(\d+)\.(\d+)", (self.packages / "torch/version.py").read_text(), re.MULTILINE)
        for found in self.packages.glob("flashinfer_python-*.dist-info") if cuda else ():
            assert cuda
            for name, folder in (("cubin", ""), ("jit-cache", f"/cu{cuda[1]}{cuda[2]}")):
                wanted = f"flashinfer-{name}=={found.stem.partition('-')[2]}"
                self._install("--no-deps", "--index", _FLASHINFER + folder, wanted)

    def _of_its_time(self) -> list[str]:
        """A release leaves most versions open, and later ones can break it. So it gets those of its own day."""
        at = None if self._variant else self._releases.published_at(self._baseline.release)
        return ["--exclude-newer", (at + timedelta(days=1)).isoformat()] if at else []

    def _install(self, *wanted: str, env: Mapping[str, str] | None = None) -> None:
        # uv splits paths at spaces, so they are given from the working folder.
        what, torch = f"Installing the requirements of {self.title}", f"torch=={self._baseline.torch}"
        uv_install(what, self.python, self.folder, torch, *wanted, env=env)


def build_name(baseline: Baseline) -> str:
    return f"torch-{baseline.torch}" + "-cuda" * (baseline.profile == "cuda")


def uv_install(what: str, python: Path, cwd: Path, *wanted: str | Path, env: Mapping[str, str] | None = None) -> None:
    from uv import find_uv_bin

    index = {"UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"]} if os.environ.get("PIP_INDEX_URL") else {}
    command = [find_uv_bin(), "pip", "install", "--no-config", "--python", str(python), *wanted]
    run_tool(what, command, cwd=cwd, env={**index, **(env or {})})
