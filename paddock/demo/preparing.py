"""What both demos do first."""

import logging
from collections.abc import Iterator
from itertools import count

from paddock.adapters.building.build import Build
from paddock.adapters.processes import require

log = logging.getLogger("paddock")


def announce_build(build: Build) -> None:
    if not build.is_ready:
        require("g++")
        log.info(
            "Building the engine for this machine. That takes some minutes, once; if it is interrupted, it resumes"
        )


def names_from(name: str) -> Iterator[str]:
    """The names for a demo to try: demo, demo-2 and so on, so that a finished demo is never overwritten."""
    return (f"{name}-{number}" if number > 1 else name for number in count(1))
