"""JSON and JSON Lines."""

import re
from collections.abc import Collection
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb

from paddock.adapters.vote_files.columns import Wanted
from paddock.adapters.vote_files.json_walk import walk
from paddock.adapters.vote_files.staging import LONGEST_ROW, Place, Staged, Workbench, pattern
from paddock.adapters.vote_files.wording import fold, quoted

_REMARKS = re.compile(r"\A(?:\s*+(?://|#|```).*)++")
_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:[\[\]{"]|null|\d+\s*,|$))')
_NEXT_OBJECT = re.compile(r"\s*\{[^\n]*(?:\}[ \t]*\n\s*\S|[^\s\[,:{][ \t]*\n\s*\{)")


def is_json(path: Path) -> bool:
    return bool(_START.match(_REMARKS.sub("", _head(path))))


def stage_json(bench: Workbench, path: Path, wanted: Wanted) -> Staged:
    if remarks := _REMARKS.match(_head(path)):
        with path.open("r+b") as file:
            file.write(re.sub(b".", b" ", remarks[0].encode()))
    head = _head(path)
    if _NEXT_OBJECT.match(head) and not re.match(r"[^\n]*\n\s*[,\]}]", head.lstrip()):
        return Staged(_stage(bench, path, wanted, lines=True), partial(_locate_lines, path))
    if head.lstrip().startswith("["):
        try:
            return Staged(_stage(bench, path, wanted, lines=False), _locate_items)
        except duckdb.InvalidInputException:
            pass  # The walk below finds the line, where DuckDB gives only a byte within an item.
    items = bench.folder / "items.jsonl"
    with path.open(encoding="utf-8") as stream, items.open("w", encoding="utf-8") as out:
        out.writelines(item.replace("\n", " ") + "\n" for item in walk(stream, wanted))
    return Staged(_stage(bench, items, wanted, lines=True), _locate_items)


def _head(path: Path) -> str:
    with path.open(encoding="utf-8") as stream:
        return stream.read(LONGEST_ROW)


def _stage(bench: Workbench, path: Path, wanted: Wanted, *, lines: bool) -> dict[str, str]:
    form = "format = 'newline_delimited', ignore_errors = true" if lines else "format = 'array'"
    rows = f"read_json_objects($path, {form}, hive_partitioning = false)"
    source = {"path": pattern(path)}
    # Every row is asked for its keys, since a voter or a time may first appear late in the file.
    found = bench.db.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {rows} LIMIT 100000", source)
    keys = sorted(key for (key,) in found.fetchall())
    empty = not keys and not bench.db.execute(f"SELECT 1 FROM {rows} LIMIT 1", source).fetchall()
    chosen = {} if empty else wanted.choose(keys)
    pointers: list[str] = []
    cells = {}
    for slot, name in chosen.items():
        spellings = []
        for key in [name, *(key for key in keys if key != name and fold(key) == fold(name) != "")]:
            pointers.append("/" + key.replace("~", "~0").replace("/", "~1"))
            spellings.append(_text(len(pointers), nested=not slot.startswith(("model", "reply"))))
        cells[slot] = f"coalesce({', '.join(spellings)})"
    bench.stage(
        f"(SELECT json, json_extract_string(json, $pointers) AS texts FROM {rows})",
        cells,
        {**source, "pointers": pointers or ["/"]},
        malformed="coalesce(NOT starts_with(json, '{'), true)",
    )
    return chosen


def _text(number: int, *, nested: bool) -> str:
    """Python writes a missing value as a bare NaN, and a list or an object is neither a name nor a reply."""
    text = f"texts[{number}]"
    doubtful = f"{text} = 'NaN'" if nested else f"{text} = 'NaN' OR ascii({text}) IN (91, 123)"
    is_string = f"json_type(json, $pointers[{number}]) = 'VARCHAR'"
    return f"CASE WHEN {doubtful} THEN CASE WHEN {is_string} THEN {text} END ELSE {text} END"


def _locate_items(numbers: Collection[int]) -> dict[int, Place]:
    flaw = "this is not an object. Give each vote as an object with both sides and the winner."
    return {number: Place(f"item {number + 1}", flaw) for number in numbers}


def _locate_lines(path: Path, numbers: Collection[int]) -> dict[int, Place]:
    with path.open("rb") as stream:
        filled = ((line, text) for line, text in enumerate(stream, 1) if text.strip())
        return {
            number: Place(f"line {line}", f"{quoted(text.decode().strip())} is not one JSON object. Correct the line.")
            for number, (line, text) in enumerate(islice(filled, max(numbers) + 1))
            if number in numbers
        }
