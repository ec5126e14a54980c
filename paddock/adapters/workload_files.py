"""The rows of a workload, from JSON, from a table, or from the settings of a synthetic one."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from paddock.adapters.files import read_given
from paddock.adapters.table_files.json_rows import is_json
from paddock.adapters.table_files.plain_text import copy_as_utf8
from paddock.adapters.table_files.reader import read_table
from paddock.adapters.table_files.table import LONGEST_ROW, Columns
from paddock.domain.settings_file import read_toml, validate
from paddock.domain.text import fold
from paddock.domain.traffic.reading import MEANINGS, PROMPT_KEYS, json_rows
from paddock.domain.traffic.synthetic import Synthetic


class _EveryColumn(Columns):
    def likeness(self, names: Sequence[str]) -> float:
        return any(name.lower() in PROMPT_KEYS or MEANINGS.get(fold(name)) == "input_length" for name in names)

    def choose(self, names: Sequence[str]) -> dict[str, str]:
        return {f"column{at}": name for at, name in enumerate(names) if name}


def workload_rows(file: Path, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    """Each row's place, such as `line 14`, and its value."""
    if file.suffix.lower() == ".toml":
        yield from validate(Synthetic, read_toml(read_given(file, LONGEST_ROW), str(file)), str(file)).rows()
        return
    with tempfile.TemporaryDirectory(prefix="paddock-") as folder:
        copy_as_utf8(file, text := Path(folder) / "text", str(file), encoding)
        with text.open(encoding="utf-8", newline="\n") as stream:
            yield from json_rows(stream, str(file)) if is_json(text) else _table_rows(text, str(file))


def _table_rows(text: Path, file: str) -> Iterator[tuple[str, Any]]:
    with read_table(text, file, _EveryColumn(), encoding="utf-8") as table:
        for place, cells in table.rows():
            fields: dict[str, Any] = {table.chosen[slot]: cell for slot, cell in cells.items()}
            for name in (name for name in fields if name.lower() != "prompt"):
                with suppress(ValueError, RecursionError):
                    fields[name] = json.loads(fields[name])
            yield place, fields
