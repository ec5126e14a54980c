"""What git does for us: applying hunks, and making a checkout to write a patch in."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from paddock.adapters.processes import require, run_tool
from paddock.domain.errors import Refused
from paddock.domain.patch.diff import Hunk

_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}


def apply_hunks(path: str, text: str, hunks: Sequence[Hunk]) -> str:
    """The text with the hunks applied. git sees none of the patch's headers, so it cannot misread a path."""
    if not hunks:
        return text
    lines = ["--- a/file", "+++ b/file", *(line for hunk in hunks for line in (hunk.header, *hunk.lines))]
    has_context = any(line[0] == " " for hunk in hunks for line in hunk.lines)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "file"
        file.write_bytes(text.encode())
        result = subprocess.run(
            [require("git"), "apply", "--whitespace=nowarn", *([] if has_context else ["--unidiff-zero"])],
            input="\n".join([*lines, ""]).encode(),
            cwd=folder,
            env={**_NO_CONFIG, "GIT_CEILING_DIRECTORIES": str(Path(folder).resolve().parent)},
            capture_output=True,
        )
        if result.returncode == 0:
            return file.read_bytes().decode()
    complaint = result.stderr.decode(errors="replace")
    failed = re.search(r"patch failed: file:(\d+)", complaint)
    for number, hunk in enumerate(hunks, start=1):
        if failed and hunk.old_start == int(failed[1]):
            way_out = "Write the patch in a checkout from `paddock campaign source`."
            if hunk.lost or any("\xa0" in line for line in hunk.lines):
                way_out = "It has lost lines or has no-break spaces, as a pasted patch may. Send the file itself."
            raise Refused(
                f"{path}: hunk {number} ({hunk.header}) does not apply, as its lines are not in the baseline's file. "
                + way_out
            )
    raise Refused(f"{path} does not apply: {complaint.strip().removeprefix('error: ')}.")


def make_checkout(source: Path, target: Path, message: str) -> None:
    shutil.copytree(source, target, dirs_exist_ok=True)
    # A commit of this many files would leave `git gc` running in the background.
    settings = ("-c", "user.name=Paddock", "-c", "user.email=paddock@localhost", "-c", "gc.auto=0")
    for command in (("init", "-b", "main"), ("add", "--force", "."), (*settings, "commit", "-qm", message)):
        run_tool("Making the checkout", ["git", *command], cwd=target, env=_NO_CONFIG)
