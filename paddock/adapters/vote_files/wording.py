"""How a file's words are compared, and how they are shown."""

import unicodedata
from collections.abc import Sequence

from paddock.domain.text import printable


def fold(word: str) -> str:
    """The letters and digits, in lower case: `Model A` and `model_a` are one word."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFC", word).lower()))


def quoted(value: str) -> str:
    cut = value if len(value) <= 80 else f"{value[:77]}..."
    return '"' + printable(cut).replace("\n", "\\n") + '"'


def listed(values: Sequence[str]) -> str:
    return ", ".join(map(quoted, values[:12])) + (", ..." if len(values) > 12 else "")
