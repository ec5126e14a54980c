"""Which compiled units a change to the kernels' sources reaches."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath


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
    endings = tuple(f"/{path.removeprefix('csrc/')}" for path in new)
    return any(header.endswith(endings) for header in headers)
