"""The engine's own Python environment: torch, and what the archive requires."""

import logging
import os
import re
import subprocess
import sys
from pathlib import Path

from paddock.adapters.cache import forget, is_done, is_sound, once
from paddock.adapters.processes import INTERPRETER, run_tool
from paddock.adapters.vllm.build.source import pinned_version
from paddock.domain.engine import Baseline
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


class Runtime:
    def __init__(self, cache: Path, baseline: Baseline) -> None:
        self._baseline = baseline
        interpreter = sha256(f"{INTERPRETER} {sys.version}".encode())[:8]
        self.folder = cache / "runtimes" / f"vllm-{baseline.vllm}-{build_name(baseline)}-{interpreter}"
        self.python = self.folder / "bin" / "python"
        self.packages = self.folder / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"

    @property
    def is_ready(self) -> bool:
        return is_done(self.folder / "lib")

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
        return not asked.exists() or asked.read_text() == cpu_requirements(source)

    def _install_requirements(self, source: Path) -> None:
        log.info("Installing vLLM's requirements")
        # uv splits these paths at spaces, so they are given from the working folder.
        (self.folder / "excluded.txt").write_text("\n".join(LEFT_OUT))
        (self.folder / "requirements.txt").write_text(cpu_requirements(source))
        tested = self._baseline.vllm == pinned_version("vllm")
        (self.folder / "constraints.txt").write_bytes(CONSTRAINTS.read_bytes() if tested else b"")
        self._install_packages("--excludes", "excluded.txt", "-r", "requirements.txt", "-c", "constraints.txt")

    def _install_packages(self, *wanted: str) -> None:
        from uv import find_uv_bin

        command: list[str | Path] = [find_uv_bin(), "pip", "install", "--no-config", "--python", self.python]
        command += [f"torch=={self._baseline.torch}", *wanted]
        index = {"UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"]} if os.environ.get("PIP_INDEX_URL") else {}
        run_tool("Installing vLLM's requirements", command, cwd=self.folder, env=index)
        log.info("Compiling the engine's Python packages")
        self.compile_bytecode(self.packages, "-x", r"site-packages/(pip|.*/tests?)/")


def cpu_requirements(source: Path) -> str:
    """vLLM's own lists, less what is left out, and less torch, which the campaign pins."""
    lines = [
        line for name in ("common", "cpu") for line in (source / f"requirements/{name}.txt").read_text().split("\n")
    ]
    return "\n".join(line for line in lines if re.split(r"[^\w-]", line)[0] not in {*LEFT_OUT, "torch", "-r"})


def build_name(baseline: Baseline) -> str:
    return f"torch-{baseline.torch}" + "-cuda" * (baseline.profile == "cuda")
