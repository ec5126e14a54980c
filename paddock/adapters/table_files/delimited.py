"""CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path

import duckdb

from paddock.adapters.table_files.table import LONGEST_ROW, Columns, Place, Table
from paddock.adapters.warehouse.duck import scan
from paddock.domain.errors import Refused
from paddock.domain.text import fold, quoted

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 100


def stage_delimited(table: Table, path: Path) -> None:
    _refuse_endless_lines(path, table.file)
    delimiter, names, header_end = _find_header(path, table.columns)
    table.chosen = table.columns.choose(names)
    for name in table.chosen.values():
        alike = [other for other in names if fold(other) == fold(name)]
        if alike.count(name) > 1 or (len(alike) > 1 and name not in table.columns.named.values()):
            raise Refused(f"{table.file} line {header_end}: two columns are named {quoted(name)}. Rename one.")
    index = {slot: names.index(name) for slot, name in table.chosen.items()}
    # Spreadsheets leave out empty cells at a row's end.
    shortest = table.columns.shortest_row(index) or max(number for number, name in enumerate(names, 1) if name)
    rows = partial(_rows, path, delimiter, header_end, width := len(names), shortest)
    table.places = lambda: (Place(f"line {line}", flaw) for line, _, flaw in rows())
    if header_end == 1:
        # After two spaces, DuckDB takes an opening quote for part of the value.
        padded = " OR ".join(f"""(c{at} LIKE '  %' AND ltrim(c{at}) LIKE '"%')""" for at in index.values())
        with suppress(duckdb.InvalidInputException):
            _stage(table, path, f"delim = '{delimiter}', header = true", index, width, malformed=padded)
            if not table.has("staged WHERE malformed"):
                return
    # DuckDB is thrown by a quote in a title. It can drop an irregular row, but cannot say where it was among the rest.
    with (regular := table.folder / "regular.csv").open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, lineterminator="\n").writerows([*cells, flaw] for _, cells, flaw in rows())
    _stage(table, regular, "header = false", index, width + 1, malformed=f"c{width} IS NOT NULL")


def _stage(table: Table, path: Path, dialect: str, index: Mapping[str, int], width: int, malformed: str) -> None:
    names = [f"c{number}" for number in range(width)]
    options = f"""columns = {dict.fromkeys(names, "VARCHAR")}, quote = '"', escape = '"', auto_detect = false,
        strict_mode = true, max_line_size = {4 * LONGEST_ROW}, buffer_size = {4 * LONGEST_ROW}"""
    cells = {slot: names[number] for slot, number in index.items()}
    table.stage(scan("csv", path, dialect, options), cells, f"concat({', '.join(names)})", malformed)


def _refuse_endless_lines(path: Path, name: str) -> None:
    """DuckDB drops a last line that is longer than its buffer, and says nothing."""
    line = 1
    with path.open("rb") as file:
        while len(block := file.read(LONGEST_ROW)) == LONGEST_ROW:
            if not (ended := block.count(b"\n")):
                raise Refused(f"{name} line {line} is over the limit of {LONGEST_ROW / 1e6:g} MB for a row.")
            line += ended


def _find_header(path: Path, columns: Columns) -> tuple[str, list[str], int]:
    """The delimiter, names and last line of the row that names most of the needed columns, or else of the widest."""
    best, best_rank = (",", list[str](), 0), (0.0, 0, 0)
    for delimiter in _DELIMITERS:
        for line, text, cells in islice(_records(path, delimiter), _ROWS_ABOVE_HEADER):
            names = [cell.strip() for cell in cells or []]
            likeness = columns.likeness(names) if len(names) < 10_000 else 0
            # One familiar word, such as `left` or `a`, may well be a value.
            rank = (likeness, 0, -line) if likeness > 0.5 else (0, sum(map(bool, names)), -line)
            if rank > best_rank:
                best, best_rank = (delimiter, names, line + text.count("\n")), rank
            if best_rank[0] == 1 and line >= best[2]:
                break
    return best


def _rows(path: Path, delimiter: str, after: int, width: int, shortest: int) -> Iterator[tuple[int, list[str], str]]:
    """Each row's line, its cells at the header's width, and its flaw."""
    for line, text, cells in dropwhile(lambda record: record[0] <= after, _records(path, delimiter)):
        if cells is None:
            yield line, [""] * width, f"a quote is misplaced or never closed in {quoted(text)}. Correct the row."
        elif not "".join(cells[width if len(cells) >= shortest else 0 :]).strip():
            yield line, (cells + [""] * width)[:width], ""
        else:
            fix = "Put quotes round a value that holds the separator." if len(cells) > width else "Complete the row."
            yield line, [""] * width, f"the header has {width} cells, but {quoted(text)} has {len(cells)}. {fix}"


def _records(path: Path, delimiter: str) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each record's first line, text and cells, split as DuckDB splits them. It has no cells if its quotes are wrong.

    The csv module would not do: it rejects a space after a quote, and loses the rows that follow an unclosed one.
    """
    between = re.escape(delimiter)
    opened = r' *"((?:[^"]++|"")*+)'
    cell = rf'(?:{opened}" *|(?! *")([^{between}\n]*+)){between}'
    one, whole, unfinished = re.compile(cell), re.compile(f"(?:{cell})*+"), re.compile(f"(?:{cell})*+{opened}")
    with path.open(encoding="utf-8", newline="\n") as file:
        lines = enumerate(iter(partial(file.readline, LONGEST_ROW), ""), 1)
        again: deque[tuple[int, str]] = deque()
        while start := again.popleft() if again else next(lines, None):
            number, text = start
            if '"' not in text:
                if text := text.removesuffix("\n"):
                    yield number, text, text.split(delimiter)
                continue
            taken, size, probe = [start], len(text), text
            while size < LONGEST_ROW and unfinished.fullmatch(probe):
                if not (following := again.popleft() if again else next(lines, None)):
                    break
                taken.append(following)
                size, probe = size + len(following[1]), f'"{following[1]}'
            record = "".join(part for _, part in taken).removesuffix("\n")
            if size < LONGEST_ROW and whole.fullmatch(record + delimiter):
                cells = [inner.replace('""', '"') or bare for inner, bare in one.findall(record + delimiter)]
                yield number, record, cells
            else:
                yield number, text.removesuffix("\n"), None
                again.extendleft(reversed(taken[1:]))
