"""CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb

from paddock.adapters.vote_files.columns import ONE_HOT, Wanted
from paddock.adapters.vote_files.staging import LONGEST_ROW, Place, Staged, Workbench, pattern
from paddock.adapters.vote_files.wording import fold, quoted
from paddock.domain.errors import Refused

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 100


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    last_line: int


def stage_delimited(bench: Workbench, path: Path, wanted: Wanted) -> Staged:
    _refuse_endless_lines(path, wanted.file)
    header = _find_header(path, wanted)
    chosen = wanted.choose(header.names)
    for name in chosen.values():
        alike = [other for other in header.names if fold(other) == fold(name)]
        if alike.count(name) > 1 or (len(alike) > 1 and name not in wanted.named.values()):
            raise Refused(f"{wanted.file} line {header.last_line}: two columns are named {quoted(name)}. Rename one.")
    index = {slot: header.names.index(name) for slot, name in chosen.items()}
    rows = partial(_rows, path, header, index, _blank_out(path, header.last_line))
    width = len(header.names)
    try:
        _stage(bench, path, header.delimiter, index, width, mended=False)
        regular = not bench.db.execute("SELECT 1 FROM staged WHERE malformed LIMIT 1").fetchall()
    except duckdb.InvalidInputException:
        regular = False
    if not regular:
        # DuckDB can drop an irregular row, but cannot say where it was among the others.
        mended = bench.folder / "mended.csv"
        with mended.open("w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows([*cells, flaw] for _, cells, flaw in rows())
        _stage(bench, mended, ",", index, width, mended=True)

    def locate(numbers: Collection[int]) -> dict[int, Place]:
        first = enumerate(islice(rows(), max(numbers) + 1))
        return {number: Place(f"line {line}", flaw) for number, (line, _, flaw) in first if number in numbers}

    return Staged(chosen, locate)


def _stage(bench: Workbench, path: Path, delimiter: str, index: Mapping[str, int], width: int, *, mended: bool) -> None:
    names = [f"c{number}" for number in range(width + mended)]
    # After two spaces, DuckDB takes an opening quote for part of the value.
    padded = " OR ".join(f"""(c{number} LIKE '  %' AND ltrim(c{number}) LIKE '"%')""" for number in index.values())
    bench.stage(
        f"""read_csv($path, columns = $columns, delim = $delimiter, quote = '"', escape = '"', header = false,
            auto_detect = false, strict_mode = true, hive_partitioning = false,
            max_line_size = {4 * LONGEST_ROW}, buffer_size = {4 * LONGEST_ROW})""",
        {slot: names[number] for slot, number in index.items()},
        {"path": pattern(path), "columns": dict.fromkeys(names, "VARCHAR"), "delimiter": delimiter},
        all_cells=f"concat({', '.join(names)})",
        malformed=f"{names[-1]} IS NOT NULL" if mended else padded,
    )


def _refuse_endless_lines(path: Path, name: str) -> None:
    """DuckDB drops a last line that is longer than its buffer, and says nothing."""
    line = 1
    with path.open("rb") as file:
        while len(block := file.read(LONGEST_ROW)) == LONGEST_ROW:
            if not (ended := block.count(b"\n")):
                raise Refused(f"{name} line {line} is over the limit of {LONGEST_ROW / 1e6:g} MB for a row.")
            line += ended


def _find_header(path: Path, wanted: Wanted) -> _Header:
    """The row near the top that names most of what a vote needs; failing that, the first of the widest."""
    best, best_rank = _Header(",", [], 0), (0, 0, 0)
    for delimiter in _DELIMITERS:
        for line, text, cells in islice(_records(path, delimiter), _ROWS_ABOVE_HEADER):
            names = [cell.strip() for cell in cells or []]
            likeness = wanted.likeness(names) if len(names) < 10_000 else 0
            # One familiar word, such as `left` or `a`, may well be a value.
            rank = (likeness, 0, -line) if likeness > 1 else (0, sum(map(bool, names)), -line)
            if rank > best_rank:
                best, best_rank = _Header(delimiter, names, line + text.count("\n")), rank
            if likeness == 3 or (best_rank[0] == 3 and line > best.last_line):
                break
    return best


def _blank_out(path: Path, lines: int) -> int:
    """Overwrites the title and the header with line breaks, and returns how many lines that adds.

    DuckDB's own `skip` is thrown by a quote in a title.
    """
    with path.open("r+b") as file:
        size = sum(map(len, islice(file, lines)))
        file.seek(0)
        file.write(b"\n" * size)
    return size - lines


def _rows(path: Path, header: _Header, index: Mapping[str, int], added: int) -> Iterator[tuple[int, list[str], str]]:
    """Each row's line, its cells at the header's width, and its flaw."""
    width = len(header.names)
    # Spreadsheets leave out empty cells at a row's end. A cell lost elsewhere shows only if it shifts the outcome.
    last = index.get("outcome", max(index.get(slot, 0) for slot in ONE_HOT))
    named = max(number for number, name in enumerate(header.names) if name)
    shortest = (last if last > max(index["model_a"], index["model_b"]) else named) + 1
    for line, text, cells in _records(path, header.delimiter):
        line -= added
        if cells is None:
            yield line, [""] * width, f"a quote is misplaced or never closed in {quoted(text)}. Correct the row."
        elif len(cells) == width:
            yield line, cells, ""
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
