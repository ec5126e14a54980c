"""Installs what a benchmark is compared with."""

import os
import subprocess
import sys
from pathlib import Path

ROOT, UV = Path(__file__).parents[1], Path(sys.executable).with_name("uv")


def peer(folder: Path, *packages: str) -> Path:
    """The folder of programs in a new environment."""
    index = ["--default-index", os.environ["PIP_INDEX_URL"]] if os.environ.get("PIP_INDEX_URL") else []
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "peer"], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", folder / "peer", *index, *packages], check=True)
    return folder / "peer" / "bin"
