"""Text as people save it, and text that is safe to show."""

import codecs
import re

from paddock.domain.errors import Refused

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def encoding_of(start: bytes) -> str:
    """The Unicode encoding of a file, from its first bytes."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    head = start[:8]
    if len(head) == 8 and not any(head[1::2]) and all(head[::2]):
        return "utf-16-le"
    if len(head) == 8 and not any(head[::2]) and all(head[1::2]):
        return "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes, what: str) -> str:
    """Unicode text with no byte order mark, and with `\\n` at the end of each line."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Refused(f"{what} is not UTF-8 or UTF-16 text (line {line}). Save it as UTF-8.") from None
    if "\n" not in text:
        return text.replace("\r", "\n")
    return re.sub(r"\r{1,2}\n", "\n", text).removesuffix("\r")


def printable(text: str) -> str:
    """The text with terminal escapes and other control characters spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
