"""An entry is one file: a line of settings, a patch, or the one above the other. Its hash then covers both."""

import shlex

from paddock.domain.errors import Refused
from paddock.domain.overrides import Overrides, read_overrides, split_words
from paddock.domain.text import decode

HEADER = "Paddock-Settings:"


def join_entry(settings: str, patch: bytes) -> bytes:
    if (text := decode(patch, "The patch")).startswith(HEADER):
        raise Refused(f"The patch begins with {HEADER} already. Give its settings in one place.", "flags")
    if {"\n", "\r"} & set(line := shlex.join(split_words(settings, "The line of settings"))):
        raise Refused("A setting's value cannot hold a line break.", "flags")
    return f"{HEADER} {line}\n{text}".encode()


def split_entry(data: bytes) -> tuple[Overrides, bool]:
    """The entry's settings, and whether it is to hold a patch. A diff's reader skips the line, as git does."""
    first, _, rest = decode(data, "The patch").partition("\n")
    if f"\n{HEADER}" in f"\n{rest}":
        raise Refused(f"{HEADER} must be the first line of the file, and stand once.")
    if not first.startswith(HEADER):
        return Overrides(), True
    overrides = read_overrides(first.removeprefix(HEADER), "The line of settings")
    return overrides, bool(rest.strip()) or not overrides
