"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import duckdb

from paddock.adapters.table_files.json_walk import Walk
from paddock.adapters.table_files.table import LONGEST_ROW, Place, Table
from paddock.adapters.warehouse.duck import literal, scan
from paddock.domain.text import fold, quoted

_REMARKS = re.compile(r"\A(?:\s*+(?://|#|```).*)++")
_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:[\[\]{"]|null|\d+\s*,|$))')
_NEXT_OBJECT = re.compile(r"\s*\{[^\n]*(?:\}[ \t]*\n\s*\S|[^\s\[,:{][ \t]*\n\s*\{)")
_NOT_AN_OBJECT = "this is not an object. Give each row as an object, with a key for each column."
_LINES = "format = 'newline_delimited', ignore_errors = true"


def is_json(path: Path) -> bool:
    return bool(_START.match(_REMARKS.sub("", _head(path))))


def stage_json(table: Table, path: Path) -> None:
    if remarks := _REMARKS.match(_head(path)):
        with path.open("r+b") as file:
            file.write(re.sub(b".", b" ", remarks[0].encode()))
    head = _head(path)
    if not table.columns.exact and _NEXT_OBJECT.match(head) and not re.match(r"[^\n]*\n\s*[,\]}]", head.lstrip()):
        table.places = partial(_lines, path)
        return _stage(table, scan("json_objects", path, _LINES))
    table.places = lambda: (Place(f"item {number}", _NOT_AN_OBJECT) for number in count(1))
    if not table.columns.exact and head.lstrip().startswith("["):
        # If the array is not valid, the walk finds the line. DuckDB gives only a byte within an item.
        with suppress(duckdb.InvalidInputException):
            return _stage(table, scan("json_objects", path, "format = 'array'"))
    with path.open(encoding="utf-8") as stream, (items := table.folder / "items.jsonl").open("w") as out:
        out.writelines(json.dumps(row) + "\n" for row in Walk(stream, table.file, table.columns).rows())
    return _stage(table, scan("json_objects", items, _LINES))


def _head(path: Path) -> str:
    with path.open(encoding="utf-8") as stream:
        return stream.read(LONGEST_ROW)


def _stage(table: Table, rows: str) -> None:
    # Every row is asked for its keys, since one may first appear late in the file.
    found = table.db.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {rows} LIMIT 100000")
    keys = sorted(key for (key,) in found.fetchall())
    table.chosen = table.columns.choose(keys) if keys or table.has(rows) else {}
    pointers, cells = list[str](), {}
    for slot, name in table.chosen.items():
        spellings = []
        for key in [name, *(key for key in keys if key != name and fold(key) == fold(name) != "")]:
            pointers.append(literal("/" + key.replace("~", "~0").replace("/", "~1")))
            spellings.append(_text(f"texts[{len(pointers)}]", pointers[-1], slot in table.columns.never_nested))
        cells[slot] = f"coalesce({', '.join(spellings)})"
    texts = f"json_extract_string(json, [{', '.join(pointers) or literal('/')}])"
    malformed = "coalesce(NOT starts_with(json, '{'), true)"
    table.stage(f"(SELECT json, {texts} AS texts FROM {rows})", cells, malformed=malformed)


def _text(text: str, pointer: str, never_nested: bool) -> str:
    """SQL for a value's text. Python writes a missing value as a bare NaN."""
    doubtful = f"{text} = 'NaN' OR ascii({text}) IN (91, 123)" if never_nested else f"{text} = 'NaN'"
    return f"CASE WHEN {doubtful} THEN CASE WHEN json_type(json, {pointer}) = 'VARCHAR' THEN {text} END ELSE {text} END"


def _lines(path: Path) -> Iterator[Place]:
    with path.open("rb") as stream:
        for line, text in enumerate(stream, 1):
            if text.strip():
                yield Place(f"line {line}", f"{quoted(text.decode().strip())} is not one JSON object. Correct it.")
