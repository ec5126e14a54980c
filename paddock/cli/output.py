"""Results on stdout: as text, JSON or CSV. In each form, users' text stays text."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any, TextIO

from paddock.domain.text import printable

_INDENT = " " * 40
_SHOWN_APART = ("passed", "log_tail", "behaviours", "warning")
Rows = Iterable[Sequence[Any]]

# A spreadsheet set to split at semicolons or tabs would start a cell after one of those too.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def stage_line(stage: str, state: str, at: datetime | None, evidence: Mapping[str, Any]) -> str:
    start = f"  {stage:15}{state.replace('failed', 'FAILED'):8}{f'{at:%m-%d %H:%M:%S}' if at else '':15}"
    return (start + f"\n{_INDENT}".join(_evidence(evidence))).rstrip()


def _evidence(evidence: Mapping[str, Any]) -> Iterator[str]:
    for name, found in evidence.items():
        failed = isinstance(found, Mapping) and found.get("passed") is False
        if name != "log_tail":
            yield f"{name}: {'FAILED ' if failed else ''}{_brief(found) or ('' if failed else 'passed')}".rstrip()


def _brief(value: Any, depth: int = 0) -> str:
    if isinstance(value, Mapping):
        shown = {key: item for key, item in value.items() if key not in _SHOWN_APART and item != []}
        text = ", ".join(f"{key}={_brief(item, depth + 1)}" for key, item in shown.items())
        return f"({text})" if depth else text
    if isinstance(value, list):
        return " ".join([*(_brief(item, depth + 1) for item in value[:5]), *(["..."] if len(value) > 5 else [])])
    return f"{value:.{0 if abs(value) >= 100 else 4}f}" if isinstance(value, float) else str(value)


def say(*lines: str) -> None:
    print(printable("\n".join(lines)))


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2))


def report(as_json: bool, result: Any, *lines: str) -> None:
    """Prints a command's result as JSON, or else the lines that say it in words."""
    if as_json:
        print_json(result)
    else:
        say(*lines)


def print_json_rows(columns: Sequence[str], rows: Rows) -> None:
    """Prints a list of objects, as the rows arrive."""
    names, opening = _distinct(columns), "["
    for row in rows:
        print(opening, json.dumps(_plain(dict(zip(names, row, strict=True)))), sep="\n  ", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_csv(columns: Sequence[str], rows: Rows, file: TextIO | None = None) -> None:
    """Prints CSV. Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    if file is None:
        # It is a file's content, wherever it is sent, so the locale has no say.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    writer = csv.writer(file or sys.stdout)
    writer.writerow(map(_csv_cell, columns))
    writer.writerows(map(_csv_cell, row) for row in rows)


def print_table(columns: Sequence[str], rows: Rows) -> None:
    """Prints a table with one line for each row, however narrow the terminal."""
    from rich.cells import cell_len

    cells = [[_table_cell(value) for value in row] for row in [columns, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width if at < len(widths) - 1 else len(columns[-1])) for at, width in enumerate(widths)])
    for row in cells:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def _table_cell(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e6 else _text(value)
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _csv_cell(value: Any) -> Any:
    """The writer spells numbers itself, many times faster."""
    if value is None or type(value) in (int, float, Decimal):
        return value
    return _no_formula(value if type(value) is str else _text(value))


@lru_cache(4096)
def _no_formula(text: str) -> str:
    return _FORMULA.sub(r"\1'", printable(text, keep="\r"))


def _text(value: Any) -> str:
    if value is None or (isinstance(value, int | float | Decimal) and not isinstance(value, bool)):
        return "" if value is None else str(value)
    plain = _plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump())
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)


def _distinct(columns: Sequence[str]) -> list[str]:
    """The column names made unique. A join can repeat one, and a JSON object would keep only the last."""
    names: list[str] = []
    for column in columns:
        name, copy = column, 0
        while name in names or (copy and name in columns):
            copy += 1
            name = f"{column}_{copy}"
        names.append(name)
    return names
