"""Patches to the kernels' sources: what they may change, and which compiled units a change reaches."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from paddock.domain.errors import Refused

SOURCES = "csrc/"
GENERATOR = "csrc/cpu/generate_cpu_attn_dispatch.py"
GENERATED = "csrc/cpu/cpu_attn_dispatch_generated.h"


def is_kernel_source(path: str) -> bool:
    return path.startswith(SOURCES)


def check_not_generated(paths: Iterable[str]) -> None:
    for path in paths:
        if path == GENERATOR or PurePosixPath(path).is_relative_to(GENERATED):
            raise Refused(
                f"{path} cannot be changed: the attention dispatch is generated once, for the baseline. "
                "Put yours in a new header, and include that in csrc/cpu/cpu_attn.cpp."
            )


def units_reached(reads: Mapping[str, Collection[str]], changed: Collection[str], new: Collection[str]) -> list[str]:
    """A unit that reads a changed file, or a namesake of a new one, which the compiler may now find first."""
    names = {PurePosixPath(path).name for path in new}
    return [
        unit
        for unit, files in reads.items()
        if any(file in changed or file.rpartition("/")[2] in names for file in files)
    ]


def hides_a_header(new: Iterable[str], headers: Iterable[str]) -> bool:
    """csrc/ is searched before torch's and the system's folders, so csrc/ATen/ATen.h stands in for <ATen/ATen.h>."""
    endings = tuple(f"/{path.removeprefix(SOURCES)}" for path in new)
    return any(header.endswith(endings) for header in headers)
