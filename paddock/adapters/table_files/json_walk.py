"""The rows of a JSON document that DuckDB cannot stream, one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

from paddock.adapters.table_files.table import LONGEST_ROW, Columns
from paddock.domain.errors import Refused
from paddock.domain.text import listed, quoted

_VISIBLE = re.compile(r"\S|\Z")
# An array that holds no rows is kept in case the object is a row itself, and must not fill the memory if it is not.
_MOST_IN_A_CELL = 10_000


class Walk:
    """A window on the text, which always holds the whole of the next row."""

    def __init__(self, stream: TextIO, file: str, columns: Columns) -> None:
        self._stream, self._file, self._columns = stream, file, columns
        self._decoder = json.JSONDecoder(parse_float=str if columns.exact else float)
        self._text, self._at, self._lines_before = "", 0, 0

    def rows(self) -> Iterator[Any]:
        """The items of an array, of the array that an object wraps, or of a run of objects."""
        if self._take("["):
            yield from (self._value() for _ in self._members("]"))
        elif self._take("{"):
            yield from self._unwrapped()
        if self._peek():
            self._refuse()

    def _unwrapped(self) -> Iterator[Any]:
        own, first_keys, holders = dict[str, Any](), dict[str, list[str]](), list[str]()
        for _ in self._members("}"):
            key = str(self._value())
            if not self._take(":"):
                self._refuse()
            if not self._take("["):
                own[key] = self._value()
                continue
            own[key], first_keys[key] = [], []
            for number, item in enumerate(self._value() for _ in self._members("]")):
                if number == 0:
                    first_keys[key] = list(item) if isinstance(item, dict) else [key]
                    holders += [key] if self._columns.likeness(first_keys[key]) > 0.5 else []
                if key in holders:
                    yield item
                elif number < _MOST_IN_A_CELL:
                    own[key].append(item)
        if len(holders) > 1:
            raise Refused(f"{self._file} has rows under each of {listed(holders)}. Save each as a file of its own.")
        if not holders and (self._columns.likeness(list(own)) > 0.5 or not first_keys):
            yield own
            while self._peek() == "{":
                yield self._value()
        elif not holders and all(first_keys.values()):
            # No array holds rows, so this refuses the widest, and names its columns.
            self._columns.choose(max(first_keys.values(), key=len))

    def _members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the array or object that was just opened."""
        while not self._take(closing):
            yield
            if not self._take(",") and self._peek() != closing:
                self._refuse()

    def _peek(self) -> str:
        while visible := _VISIBLE.search(self._text, self._at):
            self._at = visible.start()
            if len(self._text) - self._at >= LONGEST_ROW or not (more := self._stream.read(LONGEST_ROW)):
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
            value, self._at = self._decoder.raw_decode(self._text, self._at)
        except (ValueError, RecursionError) as error:
            self._at = getattr(error, "pos", self._at)
            self._refuse()
        return value

    def _refuse(self) -> NoReturn:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        rest = self._text[self._at : self._at + 100].partition("\n")[0]
        cause = f"is not valid at {quoted(rest)}" if rest else "stops short"
        raise Refused(f"{self._file} line {line}: the JSON {cause}. Correct it, or save the file again.") from None
