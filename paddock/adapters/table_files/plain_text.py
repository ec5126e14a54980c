"""A copy of a text file in UTF-8 with `\\n` line ends, however it was saved."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from paddock.adapters.table_files.table import LONGEST_ROW
from paddock.domain.errors import Refused
from paddock.domain.text import encoding_of, quoted

_SAVE_AS = "Save it as CSV, TSV, JSON, JSON Lines or Parquet."
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BINARY = re.compile("[\x00-\x08\x0e-\x19]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def copy_as_utf8(source: Path, copy: Path, file: str, encoding: str | None = None) -> None:
    """`encoding` replaces the one that the file's bytes suggest."""
    line, blank = 1, True
    with copy.open("wb") as out:
        for text in _texts(source, file, encoding):
            if "\0" in text or (blank and _BINARY.search(text[:256])):
                raise Refused(f"{file} is binary or damaged, and cannot be read as text. {_SAVE_AS}")
            # Files that were joined keep their byte order marks, and old DOS programs end a file with Ctrl-Z.
            text = text.replace("\ufeff", "").replace("\x1a", "")
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            if not text.isascii() and (stray := _STRAY_BYTE.search(text)):
                line += text.count("\n", 0, stray.start())
                raise Refused(
                    f"{file} line {line}: this is not {encoding or 'UTF-8'} text. "
                    "Save the file as UTF-8, or name its encoding, as in --encoding cp1251."
                )
            line, blank = line + text.count("\n"), blank and not text.strip()
            out.write(text.encode())
    if blank:
        raise Refused(f"{file} is empty. It needs rows below a header that names their columns, or JSON objects.")


def _texts(source: Path, file: str, encoding: str | None) -> Iterator[str]:
    """The text, some lines at a time. A byte that its encoding lacks becomes a surrogate."""
    try:
        if encoding is not None:
            "".encode(encoding)  # Unlike a look-up, this refuses codecs such as base64.
        decoder, found = None, None
        for block in _blocks(source, file):
            # Plain ASCII says nothing about the encoding of the lines that follow.
            if not decoder and (encoding or not block.isascii() or b"\0" in block):
                decoder = codecs.getincrementaldecoder(encoding or (found := encoding_of(block)))("surrogateescape")
            elif found == "cp1252" and not block.decode(errors="ignore").isascii():
                raise Refused(f"{file} is partly Windows-1252 and partly UTF-8. Save it as UTF-8.")
            yield decoder.decode(block) if decoder else block.decode()
        yield decoder.decode(b"", final=True) if decoder else ""
    except LookupError:
        raise Refused(f"--encoding: {quoted(encoding or '')} is unknown. Give a name such as cp1251 or gbk.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        raise Refused(f"{file} is damaged or cut short. Save or download it again.") from None
    except OSError as error:
        raise Refused(f"{file} cannot be read: {error.strerror}. Check the path.") from None


def _blocks(source: Path, file: str) -> Iterator[bytes]:
    with source.open("rb") as raw:
        if raw.peek(4).startswith(_ARCHIVES):
            raise Refused(f"{file} is a spreadsheet or a zip archive. {_SAVE_AS}")
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        while block := stream.read(2**20) + stream.readline(LONGEST_ROW):
            # In UTF-16, the byte that ends a line may be the first of two.
            yield block + stream.read(len(block) % 2 if b"\0" in block else 0)
