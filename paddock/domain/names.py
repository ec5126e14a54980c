"""What people may call things."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator

from paddock.domain.errors import Refused
from paddock.domain.text import printable

MAX_LABEL = 100


def _competition_name(name: str) -> str:
    # It becomes part of an image's name, a partition key and a folder.
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) or len(name) > 40:
        raise ValueError("Use up to 40 lower-case letters and digits, with single hyphens between them")
    return name


CompetitionName = Annotated[str, AfterValidator(_competition_name)]


def submitter_name(given: str) -> str:
    name = unicodedata.normalize("NFC", given.strip())
    if not name or len(name) > MAX_LABEL or not name.isprintable():
        raise Refused(f'The submitter is "{printable(given)}". Use 1 to {MAX_LABEL} printable characters.', "submitter")
    return name


def likeness(name: str) -> str:
    """The same for names that differ only by case, width, invisible marks, or punctuation at their end."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(each for each in plain if unicodedata.category(each) != "Cf").rstrip(" .,;:!\u3002")
