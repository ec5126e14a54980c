"""A home for a benchmark of the judge, and sending patches to it."""

import difflib
import io
import logging
from pathlib import Path

from resources.home import Home
from services.contest.submissions import receive, submit
from services.platform import Platform


def open_home(folder: Path) -> Platform:
    """Progress goes to stderr from here on."""
    handler, log = logging.StreamHandler(), logging.getLogger("paddock")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    return Platform(Home.from_environment(folder / "home"))


def send(platform: Platform, campaign: str, name: str, patch: bytes) -> str:
    """Sending the same patch again gives the same id."""
    return submit(platform, receive(io.BytesIO(patch), name), campaign, "benchmark")[0].id


def new_file(path: str, text: str) -> bytes:
    return "".join(difflib.unified_diff([], text.splitlines(keepends=True), "/dev/null", f"b/{path}")).encode()
