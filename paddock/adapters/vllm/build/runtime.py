"""The engine's own Python environment: torch, and what the archive requires."""

import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from paddock.adapters.cache import forget, is_done, is_sound, once
from paddock.adapters.processes import INTERPRETER, run_tool
from paddock.adapters.vllm.build.source import pinned_version
from paddock.domain.engine import Baseline, EngineProfile
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256

log = logging.getLogger("paddock")

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
_BUILT_FOR_CUDA = "the package index's build does not load beside a CPU torch, and a campaign serves only text"
# What vLLM's requirements for a CPU list, and the engine's environment lacks.
LEFT_OUT = {
    "triton": "with it vLLM picks its second model runner, which the judge has not been tested on",
    "torchaudio": _BUILT_FOR_CUDA,
    "torchcodec": _BUILT_FOR_CUDA,
    "torchvision": _BUILT_FOR_CUDA,
}
# vLLM has models of its own, and imports at most one of Transformers'.
_SELDOM_IMPORTED = r"site-packages/(pip/|.*/tests?/|transformers/models/(?!auto/).*/(modeling|modular)_)"
# 0.32.0 dies at its first request without Triton, and 0.36.0 refuses to start.
FIRST_TO_NEED_TRITON = [0, 32]


class Runtime:
    """A `variant` names requirements that are not the release's."""

    def __init__(self, cache: Path, baseline: Baseline, variant: str = "") -> None:
        self._baseline, self._is_pinned = baseline, baseline.vllm == pinned_version("vllm") and not variant
        self._needs_triton = [*map(int, re.findall(r"\d+", baseline.vllm))] >= FIRST_TO_NEED_TRITON
        self._left_out = [name for name in LEFT_OUT if not (name == "triton" and self._needs_triton)]
        interpreter = sha256(f"{INTERPRETER} {sys.version}".encode())[:8]
        self.folder = cache / "runtimes" / f"vllm-{baseline.vllm}-{build_name(baseline)}-{interpreter}{variant}"
        self.python = self.folder / "bin" / "python"
        self.packages = self.folder / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"

    @property
    def is_ready(self) -> bool:
        return is_done(self.folder / "lib")

    def check(self, source: Path) -> None:
        """Refuses requirements that cannot be had here. It installs nothing."""
        if self._is_pinned or self.is_ready:
            return
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "requirements.txt").write_text(cpu_requirements(source, self._left_out), "utf-8")
            try:
                wanted = ("--dry-run", "--no-deps", "--target", ".", "-r", "requirements.txt")
                _uv_install("Finding them", INTERPRETER, Path(folder), *wanted)
            except PlatformFault as fault:
                triton = " On a CPU it does not serve without triton-cpu, which is not on the package index."
                raise Refused(
                    f"vLLM {self._baseline.vllm} cannot run here, since one of its requirements cannot be had."
                    f"{triton * ('triton' in str(fault))} {fault}"
                ) from None

    def install_torch(self) -> None:
        def install() -> None:
            log.info("Installing torch %s", self._baseline.torch)
            run_tool("Creating the engine's environment", [INTERPRETER, "-m", "venv", "--clear", self.folder])
            # pip, not uv: only pip reads the settings by which a machine offers torch's small CPU build.
            pip = [str(self.python), "-I", "-m", "pip", "install", "--no-compile", f"torch=={self._baseline.torch}"]
            run_tool("Installing torch", pip)

        once(self.folder, install, checked=False)

    def install(self, source: Path) -> None:
        if not self._has_requirements(source):
            # An earlier Paddock installed fewer. The rest are added to what is there.
            forget(self.folder / "lib")
        elif is_sound(self.folder / "lib"):
            return
        if self.is_ready:
            # An installer does not put back single files.
            log.warning("%s is damaged, so that part of the cache is made again", self.folder)
            forget(self.folder)
        self.install_torch()
        once(self.folder / "lib", lambda: self._install_requirements(source))

    def compile_bytecode(self, folder: Path, *options: str) -> None:
        """The sandbox is read-only, so without this each start would compile every import again."""
        # Its exit code is ignored: some packages ship files that are not meant to compile.
        command = [str(self.python), "-I", "-W", "ignore", "-m", "compileall", "-qq", "-j0", *options, str(folder)]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=False)

    def _has_requirements(self, source: Path) -> bool:
        asked = self.folder / "requirements.txt"
        return not asked.exists() or asked.read_text("utf-8") == cpu_requirements(source, self._left_out)

    def _install_requirements(self, source: Path) -> None:
        log.info("Installing vLLM's requirements")
        # uv splits these paths at spaces, so they are given from the working folder.
        (self.folder / "excluded.txt").write_text("\n".join(self._left_out), "utf-8")
        (self.folder / "requirements.txt").write_text(cpu_requirements(source, self._left_out), "utf-8")
        (self.folder / "constraints.txt").write_bytes(CONSTRAINTS.read_bytes() if self._is_pinned else b"")
        self._install_packages("--excludes", "excluded.txt", "-r", "requirements.txt", "-c", "constraints.txt")

    def _install_packages(self, *wanted: str) -> None:
        _uv_install(
            "Installing vLLM's requirements", self.python, self.folder, f"torch=={self._baseline.torch}", *wanted
        )
        log.info("Compiling the engine's Python packages")
        self.compile_bytecode(self.packages, "-x", _SELDOM_IMPORTED)


def torch_of(source: Path, profile: EngineProfile) -> str:
    """The version of torch that this vLLM asks for on x86-64."""
    file = source / f"requirements/{profile}.txt"
    pins = re.findall(
        r"^torch *== *(\d+(?:\.\d+)+)([^#\n]*)", file.read_text("utf-8") if file.is_file() else "", re.MULTILINE
    )
    for version, marker in pins:
        if ";" not in marker or re.search(r"== *.x86_64", marker):
            return str(version)
    raise Refused(
        f"This vLLM's requirements/{profile}.txt pins no torch for x86-64. Give baseline.torch in a manifest."
    )


def cpu_requirements(source: Path, left_out: Collection[str] = LEFT_OUT) -> str:
    """vLLM's own lists, less what is left out, and less torch, which the campaign pins."""
    lines = [
        line
        for name in ("common", "cpu")
        for line in (source / f"requirements/{name}.txt").read_text("utf-8").split("\n")
    ]
    return "\n".join(line for line in lines if re.split(r"[^\w-]", line)[0] not in {*left_out, "torch", "-r"})


def build_name(baseline: Baseline) -> str:
    return f"torch-{baseline.torch}" + "-cuda" * (baseline.profile == "cuda")


def _uv_install(what: str, python: Path, cwd: Path, *wanted: str) -> None:
    from uv import find_uv_bin

    index = {"UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"]} if os.environ.get("PIP_INDEX_URL") else {}
    run_tool(what, [find_uv_bin(), "pip", "install", "--no-config", "--python", python, *wanted], cwd=cwd, env=index)
