"""From a file, however it was saved, to batches of rows."""

import csv
import json
import re
import shutil
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from gzip import BadGzipFile, GzipFile
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NoReturn, cast

from pydantic_core import from_json

from paddock.adapters.table_files.batch import WHOLE_ROW, Batch
from paddock.domain.errors import Refused
from paddock.domain.text import encoding_of, listed, quoted

Likeness = Callable[[Sequence[str]], float]
"""The share of the needed columns that are among some names. It tells a header from a title, and rows from notes."""
Record = tuple[int, dict[str, Any] | str, int]
"""A row's number, its cells or else what is wrong with it, and its size in characters."""

# In characters. It bounds memory when a quote or a bracket is never closed.
LONGEST_ROW = 4_000_000
_BLOCK = 2**20
_SAVE_AS = "Save it as CSV, TSV, JSON, JSON Lines or Parquet."
_BINARY = re.compile("[\x00-\x08\x0e-\x19]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 100
_REMARKS = re.compile(r"\A(?:\s*+(?://|#|```).*)++")
_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:[\[\]{"]|null|\d+\s*,|$))')
# The first line ends a value and more follows, or it breaks off and the next one starts anew.
_JSON_LINES_START = re.compile(r"\s*+.*(?:[\]}][ \t]*\n\s*[^\s,\]}`]|[^\s\[,:{][ \t]*\n\s*\{)")
_VISIBLE = re.compile(r"\S|\Z")


def read_table(
    source: Path,
    file: str,
    likeness: Likeness,
    *,
    encoding: str | None = None,
    exact: bool = False,
    fewest_cells: Callable[[Sequence[str]], int | None] = lambda names: None,
) -> Iterator[Batch]:
    """The rows in `source`, which messages call `file`, in one batch or more.

    With `exact`, a number with a fraction stays text, and so keeps every digit. `fewest_cells` says, from a CSV's
    header, how short a row may be. By default it must reach the last name.
    """
    decoder = json.JSONDecoder(parse_float=str if exact else float)
    parse: Callable[[str], Any] = decoder.decode if exact else from_json
    with ExitStack() as opened:
        try:
            raw: BinaryIO = opened.enter_context(source.open("rb"))
        except OSError as error:
            raise Refused(f"{file} cannot be read: {error.strerror}. Check the path.") from None
        if not raw.seekable():
            shutil.copyfileobj(raw, raw := opened.enter_context(TemporaryFile()))
            raw.seek(0)
        start = raw.read(4)
        raw.seek(0)
        if start == b"PAR1":
            # By its number, since a pipe's copy has no path, and DuckDB takes none that is not UTF-8.
            yield from _parquet(Path(f"/dev/fd/{raw.fileno()}"), file, parse)
            return
        if start in _ARCHIVES:
            raise Refused(f"{file} is a spreadsheet or a zip archive. {_SAVE_AS}")
        blocks = text_blocks(cast(BinaryIO, GzipFile(fileobj=raw)) if start[:2] == b"\x1f\x8b" else raw, file, encoding)
        if not (head := "".join(islice(blocks, 2))).strip():
            raise Refused(f"{file} is empty. It needs rows below a header that names their columns, or JSON objects.")
        if not _JSON_START.match(bare := _REMARKS.sub(lambda remarks: "\n" * remarks[0].count("\n"), head)):
            delimiter, names, after = _find_header(head.split("\n"), likeness)
            fewest = fewest_cells(names) or max((at for at, name in enumerate(names, 1) if name), default=0)
            records = _csv_records(lines_in(chain([head], blocks), file), delimiter, names, after, fewest)
            yield from in_batches(records, file, "line", names)
        elif _JSON_LINES_START.match(bare):
            yield from in_batches(_line_records(lines_in(chain([bare], blocks), file), parse), file, "line")
        else:
            yield from in_batches(_Document(chain([bare], blocks), file, likeness, decoder).records(), file, "item")


def in_batches(records: Iterable[Record], file: str, unit: str, header: Sequence[str] = ()) -> Iterator[Batch]:
    batch, held = Batch(file, unit, header), 0
    for number, row, size in records:
        if held >= _BLOCK:
            yield batch
            batch, held = Batch(file, unit, header), 0
        if isinstance(row, str):
            batch.flaws[number] = row
        else:
            batch.numbers.append(number)
            batch.rows.append(row)
        # A short row takes far more memory than its text does.
        held += size + 100
    yield batch


def text_blocks(data: BinaryIO, file: str, encoding: str | None) -> Iterator[str]:
    """`encoding` replaces the one that the file's bytes suggest. Only a line over `LONGEST_ROW` is split."""
    try:
        parts = iter(partial(data.read, _BLOCK), b"")
        telling = (part for at, part in enumerate(parts) if at == 0 or not part.isascii())
        found = encoding or encoding_of(b"".join(islice(telling, 16)))
        data.seek(0)
        stream, line = TextIOWrapper(data, found, "surrogateescape", newline=""), 1
        while text := stream.read(_BLOCK) + stream.readline(LONGEST_ROW):
            if "\0" in text or (line == 1 and _BINARY.search(text[:256])):
                raise Refused(f"{file} is binary or damaged, and cannot be read as text. {_SAVE_AS}")
            # Files that were joined keep their byte order marks, and old DOS programs end a file with Ctrl-Z.
            text = text.replace("\ufeff", "").replace("\x1a", "")
            if "\r" in text:
                text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            if not text.isascii() and (stray := _STRAY_BYTE.search(text)):
                line += text.count("\n", 0, stray.start())
                raise Refused(
                    f"{file} line {line}: this is not {encoding or 'UTF-8'} text. "
                    "Save the file as UTF-8, or name its encoding, as in --encoding cp1251."
                )
            line += text.count("\n")
            yield text
    except LookupError:
        raise Refused(f"--encoding: {quoted(encoding or '')} is unknown. Give a name such as cp1251 or gbk.") from None
    except (EOFError, zlib.error, BadGzipFile, UnicodeError):
        raise Refused(f"{file} is damaged or cut short. Save or download it again.") from None


def lines_in(blocks: Iterator[str], file: str) -> Iterator[str]:
    """Each line, without its end."""
    before = 0
    for block in blocks:
        before += len(lines := block.removesuffix("\n").split("\n"))
        if len(lines[-1]) >= LONGEST_ROW:
            raise Refused(f"{file} line {before} is over the limit of {LONGEST_ROW / 1e6:g} MB for a row.")
        yield from lines


def _find_header(lines: Sequence[str], likeness: Likeness) -> tuple[str, list[str], int]:
    """The delimiter, names and last line of the row that names most of the needed columns, or else of the widest."""
    best, best_rank = (",", list[str](), 0), (0.0, 0, 0)
    for delimiter in _DELIMITERS:
        for line, text, cells in islice(_split(iter(lines), delimiter), _ROWS_ABOVE_HEADER):
            names = [cell.strip() for cell in cells or []]
            share = likeness(names) if len(names) < 10_000 else 0
            # One familiar word, such as `left` or `a`, may well be a value.
            rank = (share, 0, -line) if share > 0.5 else (0, sum(map(bool, names)), -line)
            if rank > best_rank:
                best, best_rank = (delimiter, names, line + text.count("\n")), rank
            if best_rank[0] == 1 and line >= best[2]:
                break
    return best


def _csv_records(lines: Iterator[str], delimiter: str, names: list[str], after: int, fewest: int) -> Iterator[Record]:
    """The rows after a line, but for blank ones. Spreadsheets leave out empty cells at a row's end, past `fewest`."""
    width = len(names)
    for line, text, cells in _split(islice(lines, after, None), delimiter, after + 1):
        if cells is None:
            yield line, f"a quote is misplaced or never closed in {quoted(text)}. Correct the row.", len(text)
        elif not "".join(cells).strip():
            continue
        elif len(cells) == width or (len(cells) >= fewest and not "".join(cells[width:]).strip()):
            yield line, dict(zip(names, cells)), len(text)  # noqa: B905
        else:
            fix = "Put quotes round a value that holds the separator." if len(cells) > width else "Complete the row."
            yield line, f"the header has {width} cells, but {quoted(text)} has {len(cells)}. {fix}", len(text)


def _split(lines: Iterator[str], delimiter: str, number: int = 1) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each row's first line, text and cells. If its quotes are wrong it has no cells, and ends with that line."""
    csv.field_size_limit(LONGEST_ROW)
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    taken, again = list[str](), deque[str]()

    def feed() -> Iterator[str]:
        size = 0
        while (line := again.popleft() if again else next(lines, None)) is not None:
            size = size + len(line) if taken else len(line)
            taken.append(line)
            if size > LONGEST_ROW:
                raise csv.Error
            yield line + "\n"

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
                yield number, "\n".join(taken), cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            # Columns that were lined up have spaces after a closing quote, which the csv module rejects.
            taken[-1], was_padded = padding.subn('"', taken[-1])
            if not was_padded:
                yield number, taken.pop(0), None
                number += 1
            again.extendleft(reversed(taken))
            taken.clear()


def _line_records(lines: Iterable[str], parse: Callable[[str], Any]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        try:
            row = parse(line)
            yield number, row if type(row) is dict else {WHOLE_ROW: row}, len(line)
        except (ValueError, RecursionError) as error:
            if line.strip():
                cause = re.sub(r":? (at )?line 1 (column \d+).*", r" at \2", str(error))
                yield number, f"{quoted(line.strip())} is not JSON: {cause}. Correct it.", len(line)


class _Document:
    """Reads a JSON document one row at a time, through a window that always holds the whole of the next row."""

    def __init__(self, blocks: Iterator[str], file: str, likeness: Likeness, decoder: json.JSONDecoder) -> None:
        self._blocks, self._file, self._likeness, self._decoder = blocks, file, likeness, decoder
        self._text, self._at, self._lines_before, self._size = "", 0, 0, 0

    def records(self) -> Iterator[Record]:
        """The items of an array, of the array that an object wraps, or of a run of objects."""
        for number, row in enumerate(self._items() if self._take("[") else self._unwrapped(), 1):
            yield number, row if type(row) is dict else {WHOLE_ROW: row}, self._size
        if self._peek():
            self._refuse()

    def _unwrapped(self) -> Iterator[Any]:
        """An object that wraps no rows is a row itself."""
        own, holders, kept = dict[str, Any](), list[str](), 0
        self._take("{")
        for _ in self._members("}"):
            key = str(self._value())
            if not self._take(":"):
                self._refuse()
            is_list = self._take("[")
            own[key] = [] if is_list else self._value()
            for number, item in enumerate(self._items() if is_list else ()):
                if number == 0 and isinstance(item, dict) and self._likeness(_names(item)) > 0.5:
                    holders.append(key)
                if key in holders:
                    yield item
                elif (kept := kept + self._size) < LONGEST_ROW:
                    own[key].append(item)
        if len(holders) > 1:
            raise Refused(f"{self._file} has rows under each of {listed(holders)}. Save each as a file of its own.")
        if not holders and kept >= LONGEST_ROW:
            raise Refused(f"{self._file} has no list of rows with the needed columns. It has {listed(_names(own))}.")
        lists = [value for value in own.values() if type(value) is list and all(type(item) is dict for item in value)]
        if not holders and (self._likeness(_names(own)) > 0.5 or not lists):
            yield own
            while self._peek() == "{":
                yield self._value()
        elif not holders:
            # These lack a needed column, and the refusal can then name those that they have.
            yield from max(lists, key=len)

    def _items(self) -> Iterator[Any]:
        return (self._value() for _ in self._members("]"))

    def _members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the array or object that was just opened."""
        while not self._take(closing):
            yield
            if not self._take(",") and self._peek() != closing:
                self._refuse()

    def _peek(self) -> str:
        while visible := _VISIBLE.search(self._text, self._at):
            self._at = visible.start()
            if len(self._text) - self._at >= LONGEST_ROW or not (more := next(self._blocks, "")):
                break
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _value(self) -> Any:
        self._peek()
        try:
            value, end = self._decoder.raw_decode(self._text, self._at)
            self._at, self._size = end, end - self._at
        except (ValueError, RecursionError) as error:
            self._at = getattr(error, "pos", self._at)
            self._refuse()
        return value

    def _refuse(self) -> NoReturn:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        rest = self._text[self._at : self._at + 100].partition("\n")[0]
        cause = f"is not valid at {quoted(rest)}" if rest else "stops short"
        raise Refused(f"{self._file} line {line}: the JSON {cause}. Correct it, or save the file again.") from None


def _names(row: dict[str, Any]) -> list[str]:
    return Batch("", "", rows=[row]).names


def _parquet(path: Path, file: str, parse: Callable[[str], Any]) -> Iterator[Batch]:
    import duckdb

    from paddock.adapters.warehouse.duck import connect, literal, scan

    try:
        with connect(threads="1", enable_external_file_cache="false") as db:
            kinds = {name: kind for name, kind, *_ in db.execute(f"DESCRIBE FROM {scan('parquet', path)}").fetchall()}
            cells = (f"{literal(name)}, {_as_json(f'#{at}', kinds[name])}" for at, name in enumerate(kinds, 1))
            blank = " AND ".join(f"#{at} IS NULL" for at, _ in enumerate(kinds, 1))
            db.execute(f"SELECT if({blank}, '', json_object({', '.join(cells)})::TEXT) FROM {scan('parquet', path)}")
            lines = (line for part in iter(partial(db.fetchmany, 64), []) for (line,) in part)
            for batch in in_batches(_line_records(lines, parse), file, "row"):
                yield batch if batch.rows else Batch(file, "row", list(kinds), flaws=batch.flaws)
    except (duckdb.Error, UnicodeDecodeError) as error:
        if isinstance(error, duckdb.OutOfMemoryException):
            raise
        raise Refused(f"{file} is a damaged or incomplete Parquet file. Save or download it again.") from error


def _as_json(column: str, kind: str) -> str:
    if kind in ("FLOAT", "DOUBLE") or (kind.startswith("DECIMAL") and not kind.endswith("]")):
        # A data frame turns a column of whole numbers into floats once one is missing.
        return rf"CASE WHEN isfinite({column}) THEN regexp_replace({column}::VARCHAR, '\.0+$', '')::JSON END"
    return f"try(decode({column}))" if kind == "BLOB" else column
