"""Some rows of a user's table, in the one shape that every form of file is brought to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from paddock.adapters.table_files.cells import unpacked
from paddock.domain.errors import Refused
from paddock.domain.text import fold, quoted

WHOLE_ROW = "(value)"
"""The only column of a JSON row that is not an object."""
_DEEPEST = 6


@dataclass
class Batch:
    """A row maps names to JSON's values, which in a CSV are all text. A row that is not well formed is in `flaws`."""

    file: str
    unit: str
    """What `numbers` and the keys of `flaws` count: `line`, `item` or `row`."""
    header: Sequence[str] = ()
    """A CSV's names, or those of a Parquet file with no rows."""
    numbers: list[int] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    flaws: dict[int, str] = field(default_factory=dict)

    def where(self, number: int) -> str:
        return f"{self.file} {self.unit} {number}"

    def refuse_flaws(self) -> None:
        for number, flaw in self.flaws.items():
            raise Refused(f"{self.where(number)}: {flaw}")

    @cached_property
    def names(self) -> list[str]:
        """Every column, the outermost first. A nested one is a path, such as `review.winner`."""
        return list(self.header) or sorted(self._paths, key=lambda name: len(self._paths[name]))

    def column(self, name: str, *, any_spelling: bool = False) -> list[Any]:
        """Each row's value, or None. A path also leads into JSON in a cell, and through a list: `turns.0` takes its
        first item, and `turns.role` gives a list.
        """
        alike = [other for other in self.names if other != name and fold(other) == fold(name)] if any_spelling else []
        if self.header and (self.header.count(name) > 1 or alike):
            raise Refused(f"{self.file}: two columns are named {quoted(name)}. Rename one.")
        if "." not in name or name in self.header:
            values = [row.get(name) for row in self.rows]
        else:
            known = max((path for path in self.names if f"{name}.".startswith(f"{path}.")), key=len, default="")
            keys = (*self._paths.get(known, ()), *filter(None, name.removeprefix(known).split(".")))
            values = [_dig(row, keys) for row in self.rows]
        for other in alike:
            values = [two if one is None else one for one, two in zip(values, self.column(other), strict=True)]
        return values

    @cached_property
    def _paths(self) -> dict[str, tuple[str, ...]]:
        """Each name's keys, which may have dots of their own."""
        return {".".join(keys): keys for keys in _keys_in(self.rows[:1] if self.header else self.rows, ())}


def _keys_in(objects: list[dict[str, Any]], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    by_key = defaultdict(list)
    for each in objects:
        for key, value in each.items():
            by_key[key].append(value)
    for key, values in by_key.items():
        kinds = set(map(type, values))
        if kinds - {type(None)} != {dict}:
            yield (*above, key)
        if kinds & {dict, list} and len(above) < _DEEPEST:
            items = (item for value in values for item in (value if type(value) is list else [value]))
            yield from _keys_in([item for item in items if type(item) is dict], (*above, key))


def _dig(value: Any, keys: Sequence[str]) -> Any:
    for at, key in enumerate(keys):
        if isinstance(value := unpacked(value), dict):
            value = value.get(key)
        elif not isinstance(value, list):
            return None
        elif key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        else:
            return [_dig(item, keys[at:]) for item in value]
    return value
