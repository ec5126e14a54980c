"""The rows of a workload, from a table, a list of prompts, or the settings of a synthetic one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from paddock.adapters.files import open_given, read_given
from paddock.adapters.table_files.batch import WHOLE_ROW, Batch
from paddock.adapters.table_files.cells import unpacked
from paddock.adapters.table_files.reader import LONGEST_ROW, in_batches, lines_in, read_table, text_blocks
from paddock.domain.errors import Refused
from paddock.domain.settings_file import read_toml, validate
from paddock.domain.text import fold, listed, quoted
from paddock.domain.traffic.formats import LESSER_PROMPT_KEYS, PROMPT_KEYS, SETTINGS, WorkloadFile, fields_in
from paddock.domain.traffic.synthetic import Synthetic

_PROMPTS = {*PROMPT_KEYS, *LESSER_PROMPT_KEYS, "body"}
_LISTS = {"messages", "turns", "conversations", "conversation", "prompt_token_ids", "body", "history"}
_ROWS_AT_ONCE = 5000


def workload_batches(file: WorkloadFile, encoding: str | None, most: int | None) -> Iterator[Batch]:
    """The rows, at `most` so many at a time. A column that the user named stands under its field's name."""
    for number, batch in enumerate(_batches(file, encoding)):
        if not number:
            _require_columns(batch, file)
        _name_columns(batch, file)
        flawed = min(batch.flaws, default=math.inf)
        for at in range(0, len(batch.rows), size := most or _ROWS_AT_ONCE):
            if (numbers := batch.numbers[at : at + size])[-1] > flawed:
                break
            yield replace(batch, numbers=numbers, rows=batch.rows[at : at + size])
        batch.refuse_flaws()


def has_prompts(columns: Iterable[str]) -> bool:
    """Whether rows with these columns say more than lengths and times."""
    return any(key in _PROMPTS or key in SETTINGS or key == WHOLE_ROW for key in map(_key, columns))


def as_json(row: dict[str, Any], *, is_csv: bool) -> Any:
    """The row as JSON would have it, since a table holds its lists, numbers and flags as text."""
    if WHOLE_ROW in row:
        value = row[WHOLE_ROW]
        return {"prompt": value} if isinstance(value, str | list) else value
    keys = {name: _key(name) for name in row if name}
    lists = _LISTS if "instruction" in keys.values() else {*_LISTS, "input"}
    values = {name: unpacked(row[name]) if key in lists else row[name] for name, key in keys.items()}
    if is_csv:
        values |= {name: _setting(key, row[name]) for name, key in keys.items() if key in SETTINGS}
        values |= {name: None for name, value in values.items() if isinstance(value, str) and not value.strip()}
    return values


def _setting(key: str, cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    items = unpacked(f"[{cell.lower() if cell in ('TRUE', 'FALSE') else cell}]")
    if not isinstance(items, list) or len(items) != 1:
        return cell
    # A data frame writes 8.0 in a column of whole numbers that has a gap.
    is_a_count = key.endswith(("_tokens", "top_k", "seed")) and isinstance(items[0], float) and items[0].is_integer()
    return int(items[0]) if is_a_count else items[0]


def _batches(file: WorkloadFile, encoding: str | None) -> Iterator[Batch]:
    def likeness(names: Sequence[str]) -> float:
        named = {fold(path) for name in file.columns.values() for path in (name, name.partition(".")[0])}
        is_known = _PROMPTS.intersection(map(_key, names)) or "input_length" in fields_in(tuple(names))
        return bool(is_known or named.intersection(map(fold, names)))

    if (suffix := file.path.suffix.lower()) == ".toml":
        settings = validate(Synthetic, read_toml(read_given(file.path, LONGEST_ROW), str(file)), str(file))
        rows = enumerate(settings.rows(), 1)
        return in_batches(((number, row, len(str(row))) for number, row in rows), str(file), "request")
    batches = read_table(file.path, str(file), likeness, encoding=encoding)
    header = (first := next(batches)).header
    may_be_a_list = suffix == ".txt" and header and not file.columns
    if not may_be_a_list or (len(header) > 1 and (likeness(header) or _has_tabs(file, encoding))):
        return chain([first], batches)
    lines = ((number, line.rstrip()) for number, line in enumerate(_lines(file, encoding), 1) if line.strip())
    prompts = ((number, line) for at, (number, line) in enumerate(lines) if at or _key(line) not in _PROMPTS)
    return in_batches(((number, {"prompt": line}, len(line)) for number, line in prompts), str(file), "line")


def _lines(file: WorkloadFile, encoding: str | None) -> Iterator[str]:
    with open_given(file.path) as data:
        yield from lines_in(text_blocks(data, str(file), encoding), str(file))


def _has_tabs(file: WorkloadFile, encoding: str | None) -> bool:
    """A spreadsheet saves a table with tabs as .txt too."""
    return all("\t" in line for line in islice(filter(str.strip, _lines(file, encoding)), 10))


def _require_columns(batch: Batch, file: WorkloadFile) -> None:
    for name in filter(None, batch.header):
        # It refuses a name that two columns have.
        batch.column(name, any_spelling=True)
    for field, name in file.columns.items():
        if batch.rows and all(value is None for value in batch.column(_spelled(batch, name))):
            raise Refused(f"{file} has no column {quoted(name)} for {field}. It has {listed(batch.names)}.")


def _name_columns(batch: Batch, file: WorkloadFile) -> None:
    """Moves each named column to its field, in the place of any that would have been taken for that."""
    if not file.columns:
        return
    keys = set[str]().union(*batch.rows)
    names = {field: name if name in keys else _spelled(batch, name) for field, name in file.columns.items()}
    columns = {field: batch.column(name) for field, name in names.items()}
    states_prompt = columns.keys() & {*_PROMPTS, "input_length"}
    for key in keys:
        is_replaced = (states_prompt and _key(key) in _PROMPTS) or columns.keys() & {_key(key), *fields_in((key,))}
        if is_replaced or key in names.values():
            for row in batch.rows:
                row.pop(key, None)
    for field, values in columns.items():
        for row, value in zip(batch.rows, values, strict=True):
            row[field] = value


def _spelled(batch: Batch, name: str) -> str:
    return name if name in batch.names else next((each for each in batch.names if fold(each) == fold(name)), name)


def _key(name: str) -> str:
    return name.strip().lower()
