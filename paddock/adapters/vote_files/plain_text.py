"""A copy of a text file in UTF-8 with `\\n` line ends, however it was saved."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from paddock.domain.errors import Refused
from paddock.domain.text import encoding_of

SAVE_AS = "Save it as CSV, TSV, JSON, JSON Lines or Parquet."
_CHUNK = 1 << 20
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BINARY = re.compile("[\x00-\x08\x0e-\x19]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_UNICODE = re.compile("[^\x00-\x7f\udc80-\udcff]")


def copy_as_utf8(source: Path, copy: Path, file: str) -> None:
    line = 1
    stray_line = 0
    has_unicode = False
    blank = True
    with copy.open("wb") as out:
        for text in _texts(source, file):
            if "\0" in text or (blank and _BINARY.search(text[:256])):
                raise Refused(f"{file} is binary or damaged, and cannot be read as text. {SAVE_AS}")
            if "\r" in text:
                text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            if not text.isascii():
                has_unicode = has_unicode or bool(_UNICODE.search(text))
                if stray := _STRAY_BYTE.search(text):
                    stray_line = stray_line or line + text.count("\n", 0, stray.start())
                # Reading such a file as Windows-1252 would garble the names that are in UTF-8.
                if stray_line and has_unicode:
                    raise Refused(f"{file} line {stray_line}: this is not UTF-8, but other text is. Save it as UTF-8.")
                if stray:
                    text = text.encode(errors="surrogateescape").decode("cp1252", "replace")
            # Files that were joined keep their byte order marks, and old DOS programs end a file with Ctrl-Z.
            text = text.replace("\ufeff", "").replace("\x1a", "")
            blank = blank and not text.strip()
            line += text.count("\n")
            out.write(text.encode())
    if blank:
        raise Refused(f"{file} is empty. It needs a header such as model_a,model_b,winner and a row for each vote.")


def _texts(source: Path, file: str) -> Iterator[str]:
    """The text in pieces, none of which ends inside a line break."""
    try:
        with ExitStack() as stack:
            raw = stack.enter_context(source.open("rb"))
            stream = stack.enter_context(gzip.open(raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            data = stream.read(_CHUNK)
            if data.startswith(_ARCHIVES):
                raise Refused(f"{file} is a spreadsheet or a zip archive. {SAVE_AS}")
            encoding = encoding_of(data)
            decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if "8" in encoding else "strict")
            held = ""
            while data:
                text = held + decoder.decode(data)
                held = text[-2:][len(text[-2:].rstrip("\r")) :]
                yield text.removesuffix(held)
                data = stream.read(_CHUNK)
            yield held + decoder.decode(b"", final=True)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        raise Refused(f"{file} is damaged or cut short. Save or download it again.") from None
    except OSError as error:
        raise Refused(f"{file} cannot be read: {error.strerror}. Check the path.") from None
