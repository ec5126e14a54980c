"""The votes in a JSON document that DuckDB cannot stream, one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

from paddock.adapters.vote_files.columns import Wanted
from paddock.adapters.vote_files.staging import LONGEST_ROW
from paddock.adapters.vote_files.wording import listed, quoted
from paddock.domain.errors import Refused

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class _Cursor:
    """A window on the text, which always holds the whole of the next row."""

    def __init__(self, stream: TextIO, file: str) -> None:
        self.stream, self.file = stream, file
        self.text, self.at, self.lines_before, self.ended = "", 0, 0, False

    def peek(self) -> str:
        while True:
            if space := _SPACE.match(self.text, self.at):
                self.at = space.end()
            if self.ended or len(self.text) - self.at >= LONGEST_ROW:
                return self.text[self.at : self.at + 1]
            more = self.stream.read(LONGEST_ROW)
            self.lines_before += self.text.count("\n", 0, self.at)
            self.text, self.at, self.ended = self.text[self.at :] + more, 0, not more

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self.at += found
        return found

    def value(self) -> tuple[Any, str]:
        self.peek()
        start = self.at
        try:
            value, self.at = _DECODER.raw_decode(self.text, start)
        except (ValueError, RecursionError) as error:
            self.at = getattr(error, "pos", start)
            self.refuse()
        return value, self.text[start : self.at]

    def members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the array or object that was just opened."""
        while not self.take(closing):
            yield
            if not self.take(",") and self.peek() != closing:
                self.refuse()

    def refuse(self) -> NoReturn:
        line = self.lines_before + self.text.count("\n", 0, self.at) + 1
        rest = self.text[self.at : self.at + 100].partition("\n")[0]
        cause = f"is not valid at {quoted(rest)}" if rest else "stops short"
        raise Refused(f"{self.file} line {line}: the JSON {cause}. Correct it, or save the file again.")


def walk(stream: TextIO, wanted: Wanted) -> Iterator[str]:
    """The JSON of each vote in an array, in an object that wraps one, or in a run of objects."""
    cursor = _Cursor(stream, wanted.file)
    if cursor.take("["):
        for _ in cursor.members("]"):
            yield cursor.value()[1]
    elif cursor.take("{"):
        yield from _unwrap(cursor, wanted)
    if cursor.peek():
        cursor.refuse()


def _unwrap(cursor: _Cursor, wanted: Wanted) -> Iterator[str]:
    own: dict[str, Any] = {}
    first_keys: dict[str, list[str]] = {}
    holders: list[str] = []
    for _ in cursor.members("}"):
        key = str(cursor.value()[0])
        if not cursor.take(":"):
            cursor.refuse()
        if not cursor.take("["):
            own[key] = cursor.value()[0]
            continue
        own[key], first_keys[key] = [], []
        holds_votes = False
        for number, _ in enumerate(cursor.members("]")):
            item, text = cursor.value()
            if number == 0:
                first_keys[key] = list(item) if isinstance(item, dict) else [key]
                if holds_votes := wanted.likeness(first_keys[key]) > 1:
                    holders.append(key)
            if holds_votes:
                yield text
    if len(holders) > 1:
        raise Refused(f"{wanted.file} has votes under each of {listed(holders)}. Save each list as a file of its own.")
    if holders:
        return
    if wanted.likeness(list(own)) > 1 or not first_keys:
        yield json.dumps(own)
        while cursor.peek() == "{":
            yield cursor.value()[1]
    elif all(first_keys.values()):
        wanted.choose(max(first_keys.values(), key=len))
